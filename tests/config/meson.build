config_support = declare_dependency(
  link_with: static_library('config_support', 'support.c', dependencies: [base, cmocka]),
  dependencies: [ipc, cmocka, threads],
)

mock_daemon = executable('mock_daemon', 'mock_daemon.c')
ip_program = find_program('ip', dirs: ['/usr/sbin', '/sbin'], required: false)

foreach name, parts : {
  'address': {'args': ip_program.found() ? [ip_program.full_path()] : []},
  'config': {
    'sources': files(
      '../../daemon/config.c',
      '../../daemon/config_load.c',
      '../../daemon/config_rails.c',
      '../../daemon/config_reach.c',
      '../../daemon/config_tenants.c',
      '../../daemon/config_topology.c',
      '../../daemon/options.c',
    ),
    'dependencies': [cabling, libsodium],
  },
  'control': {},
  'launcher': {'sources': files('../../libclient/launcher.c')},
  'locate': {'sources': files('../../libclient/locate.c'), 'args': [mock_daemon]},
}
  test(
    name,
    executable(
      'test_' + name,
      'test_@0@.c'.format(name),
      parts.get('sources', []),
      dependencies: [config_support, parts.get('dependencies', [])],
    ),
    args: parts.get('args', []),
    suite: 'config',
  )
endforeach
