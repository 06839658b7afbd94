simulation = declare_dependency(
  link_with: static_library(
    'simulation',
    'cluster.c',
    'domains.c',
    'game.c',
    'game_rules.c',
    'device.c',
    'handover.c',
    'ranks.c',
    'wiring.c',
    'workload.c',
    dependencies: [proxy, gpu, test_memory_transport, cmocka],
  ),
  dependencies: [proxy, gpu, test_memory_transport, cmocka],
)

foreach name, link_args : {
  'groups': ['-Wl,--wrap=pair_starts_at_sender'],
  'traffic': [],
  'devices': [],
  'device_windows': [],
  'faults': [],
  'shares': [],
  'stalls': [],
  'memory_model': [],
  'rings': [],
  'packed': [],
  'relay_losses': [],
}
  test(
    name,
    executable('test_' + name, 'test_@0@.c'.format(name), link_args: link_args, dependencies: simulation),
    suite: 'sim',
    timeout: 120,
  )
endforeach

sim_barriers = executable('test_barriers', 'test_barriers.c', dependencies: simulation)
test('barriers', sim_barriers, suite: 'sim', timeout: 120)
# Perturbing would write to every link's rings, and there are 65,280 links.
test('barriers at 256 nodes', sim_barriers, args: '--largest', suite: ['sim', 'long'], timeout: 300, env: {'MALLOC_PERTURB_': '0'})

subdir('chaos')
