packing_optimum = static_library('packing_optimum', 'optimum.c', dependencies: [plan, cmocka])

foreach name : ['forests', 'properties']
  test(
    'packing_' + name,
    executable(
      'test_packing_' + name,
      'test_@0@.c'.format(name),
      link_with: packing_optimum,
      dependencies: [plan, cmocka],
    ),
    suite: 'packing',
    timeout: 120,
  )
endforeach

test(
  'packing_commands',
  find_program('commands.sh'),
  suite: 'packing',
  protocol: 'tap',
  env: {
    'RAILCTL': railctl.full_path(),
    'RAILD': raild.full_path(),
    'SOURCE_ROOT': meson.project_source_root(),
  },
  depends: [railctl, raild],
  timeout: 120,
)
