packing_sources = files(
  'demand.c',
  'forest.c',
  'grow.c',
  'search.c',
  'simplex.c',
  'tree.c',
  'wiring.c',
)
