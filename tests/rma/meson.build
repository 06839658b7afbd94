# One-sided calls through real daemons. Cases are chosen as in tests/system.

rma_support = static_library('rma_support', 'support.c', dependencies: system_dependencies)

# Suite 'handover' has the test of upgrades.
foreach name : ['calls', 'endings', 'refusals', 'slow_waits', 'threads']
  program = executable(
    name,
    name + '.c',
    link_with: [rma_support, system_harness],
    dependencies: system_dependencies,
    # LeakSanitizer looks up a hook in the program.
    export_dynamic: true,
  )
  test('rma-' + name, program, suite: 'rma', depends: raild, timeout: 600)
endforeach

test(
  'rma-example',
  find_program('example.sh'),
  suite: 'rma',
  protocol: 'tap',
  env: tools_environment + {'EXAMPLE': example_halo.full_path()},
  depends: [example_halo, railctl, raild],
  timeout: 120,
)

test(
  'device.h is C++',
  find_program('c++'),
  args: [
    ['-x', 'c++', '-std=c++11', '-fsyntax-only', '-Wall', '-Wextra', '-Wpedantic', '-Werror'],
    '-I' + meson.project_source_root() / 'gpu/include',
    '-I' + meson.project_source_root() / 'ipc/include',
    '-I' + meson.project_source_root() / 'libclient/include',
    ['-include', 'railyard/rma.h', files('every_call.h')],
  ],
  suite: 'rma',
)

if nvcc.found()
  custom_target(
    input: 'every_call.h',
    output: 'every_call.fatbin',
    depfile: 'every_call.d',
    command: compile_for_gpus,
    build_by_default: true,
  )
else
  test(
    'the kernels compile',
    find_program('sh'),
    args: ['-c', 'echo "SKIPPED: nvcc was not found"; exit 77'],
    suite: 'rma',
  )
endif
