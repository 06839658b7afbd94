# Real daemons on loopback, with a topology file. Cases are chosen as in tests/system.

relays_program = executable(
  'relays',
  'graph.c',
  'main.c',
  'quad.c',
  link_with: [handover_support, system_harness],
  dependencies: system_dependencies,
  # LeakSanitizer looks up a hook in the program.
  export_dynamic: true,
)
test('relays', relays_program, suite: 'relays', depends: raild, timeout: 600)

test(
  'relay-stalls',
  executable('relay_stalls', 'stalls.c', dependencies: simulation),
  suite: 'relays',
  timeout: 120,
)
