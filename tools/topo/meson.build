topo_tool_sources = files(
  'draw.c',
  'forecast.c',
  'labels.c',
  'plan.c',
  'report.c',
  'source.c',
  'topo.c',
)
