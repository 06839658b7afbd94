# Compiled graphs through railyard/graph.h. The Python face is tested in tests/python.

test(
  'graphs',
  executable(
    'graphs',
    'graphs.c',
    'model.c',
    'random.c',
    link_with: system_harness,
    dependencies: system_dependencies,
    # LeakSanitizer looks up a hook in the program.
    export_dynamic: true,
  ),
  suite: 'graph',
  depends: raild,
  timeout: 300,
)

test(
  'graphs-on-gpu',
  executable(
    'on_gpu',
    'on_gpu.c',
    link_with: [gpu_test_support, system_harness],
    dependencies: [system_dependencies, cuda_support],
    export_dynamic: true,
  ),
  suite: 'graph',
  env: cuda_environment,
  depends: [cuda_stand_in, raild],
  timeout: 300,
)
