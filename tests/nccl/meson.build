nccl_test_dependencies = [system_dependencies, declare_dependency(link_with: libnccl)]
nccl_support = static_library('nccl_support', 'support.c', dependencies: system_dependencies)

foreach name : ['communicators', 'failures', 'operations', 'refusals', 'shrinking']
  program = executable(
    name,
    name + '.c',
    link_with: [nccl_support, system_harness],
    dependencies: nccl_test_dependencies,
    # LeakSanitizer looks up a hook in the program.
    export_dynamic: true,
  )
  test('nccl-' + name, program, suite: 'nccl', depends: raild, timeout: 300)
endforeach

nccl_streams = executable(
  'nccl_streams',
  'streams.c',
  link_with: [nccl_support, system_harness],
  dependencies: [nccl_test_dependencies, cuda_support],
  export_dynamic: true,
)
test(
  'nccl-streams',
  nccl_streams,
  suite: 'nccl',
  env: cuda_environment,
  depends: [cuda_stand_in, raild],
  timeout: 600,
)
bundle_checks += nccl_streams

list_unsupported = executable(
  'list_unsupported',
  'list_unsupported.c',
  link_with: libnccl,
  dependencies: [base, librail],
)
print_layout = executable('print_layout', 'print_layout.c', dependencies: [base, librail])

test(
  'nccl-interface',
  find_program('interface.sh'),
  suite: 'nccl',
  protocol: 'tap',
  env: tools_environment + {
    'LIBNCCL': libnccl.full_path(),
    'LIST_UNSUPPORTED': list_unsupported.full_path(),
    'NCCL_DIR': get_option('prefix') / nccl_dir,
    'PRINT_LAYOUT': print_layout.full_path(),
  },
  depends: [libnccl, list_unsupported, print_layout, railctl, raild],
  timeout: 300,
)
