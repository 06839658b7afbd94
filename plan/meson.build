plan_library = static_library(
  'plan',
  'topology.c',
  'tuning.c',
  dependencies: base,
)
plan = declare_dependency(link_with: plan_library, dependencies: base)
