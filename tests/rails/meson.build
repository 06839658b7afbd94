# Real daemons with two rails, in network namespaces.
rail_cables = static_library('rail_cables', 'cables.c', dependencies: system_dependencies)

foreach name : ['failover', 'outages']
  program = executable(
    name,
    name + '.c',
    link_with: [rail_cables, system_harness],
    dependencies: system_dependencies,
    # LeakSanitizer looks up a hook in the program.
    export_dynamic: true,
  )
  test(name, program, suite: 'rails', depends: raild, timeout: 600)
endforeach
