plan_library = static_library(
  'plan',
  'builder.c',
  'doubling.c',
  'exchange.c',
  'pair_order.c',
  'plan.c',
  'shards.c',
  'signature.c',
  'topology.c',
  'trees.c',
  'tuning.c',
  dependencies: base,
)
plan = declare_dependency(link_with: plan_library, dependencies: base)
