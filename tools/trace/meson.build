trace_tool_sources = files(
  'arrange.c',
  'capture.c',
  'command.c',
  'execution.c',
  'outputs.c',
  'recording.c',
  'summary.c',
  'timeline.c',
)
