# Dependencies between requests, and the daemon's runner of compiled graphs.

test(
  'simulated',
  executable('simulated', 'script.c', 'simulated.c', dependencies: simulation),
  suite: 'after',
  timeout: 120,
)

# The runner is not exported, so the program has the library's objects in place of the library.
test(
  'processes',
  executable(
    'processes',
    'chains.c',
    'processes.c',
    'runs.c',
    'streams.c',
    '../why/asking.c',
    c_args: '-DRAILCTL_PATH="@0@"'.format(railctl.full_path()),
    objects: librail_library.extract_all_objects(recursive: true),
    link_with: [gpu_test_support, handover_support, system_harness],
    dependencies: [system_dependencies, cuda_support],
    # LeakSanitizer looks up a hook in the program.
    export_dynamic: true,
  ),
  suite: 'after',
  env: cuda_environment,
  depends: [cuda_stand_in, raild, railctl],
  timeout: 300,
)
