# One short lap of './dev soak'.
test(
  'soak',
  executable(
    'soak',
    'soak.c',
    'workload.c',
    link_with: [rail_cables, handover_support, system_harness],
    dependencies: system_dependencies,
    # LeakSanitizer looks up a hook in the program.
    export_dynamic: true,
  ),
  args: ['--minutes', '0.05', '--seed', '1'],
  suite: ['soak', 'long'],
  depends: raild,
  timeout: 600,
)
