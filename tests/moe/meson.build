# Dispatch and combine on real daemons. Cases are selected as in tests/system.

# Vectorised, the reference keeps up with gigabytes of rows.
moe_support = static_library(
  'moe_support',
  'batch.c',
  '../grid/grid.c',
  c_args: '-ftree-vectorize',
  dependencies: system_dependencies,
)

moe_tests = {}
foreach name : ['failures', 'grids', 'results', 'traffic']
  moe_tests += {
    name: executable(
      name,
      name + '.c',
      link_with: [moe_support, system_harness],
      dependencies: system_dependencies,
      export_dynamic: true,
    ),
  }
  test(
    'moe_' + name,
    moe_tests[name],
    args: name == 'traffic' ? '*/128' : [],
    suite: 'moe',
    depends: raild,
    timeout: 300,
  )
endforeach

test(
  'moe_traffic_4096',
  moe_tests['traffic'],
  args: '*/4096',
  suite: ['moe', 'long'],
  depends: raild,
  is_parallel: false,
  priority: -1,
  timeout: 600,
)
