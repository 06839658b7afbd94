foreach name, parts : {
  'file': [files('support.c'), cabling],
  'select': [files('support.c'), cabling],
  'neighbours': [files('../daemon/pair.c'), control_plane],
}
  test(
    'topology-' + name,
    executable(
      'test_' + name,
      'test_@0@.c'.format(name),
      parts[0],
      dependencies: [config_support, parts[1]],
    ),
    args: files('../../examples/quad.conf'),
    suite: 'topology',
    timeout: 120,
  )
endforeach

cabled_rank = executable('cabled_rank', 'rank.c', dependencies: librail)
test(
  'cables',
  find_program('cables.sh'),
  suite: 'topology',
  protocol: 'tap',
  env: {
    'RAILCTL': railctl.full_path(),
    'RAILD': raild.full_path(),
    'RANK_PROGRAM': cabled_rank.full_path(),
  },
  depends: [cabled_rank, railctl, raild],
  timeout: 180,
)
