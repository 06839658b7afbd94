# All that needs no daemon.
replay_core = declare_dependency(
  link_with: static_library(
    'replay',
    'dependencies.c',
    'files.c',
    'meeting.c',
    'program.c',
    'rehearsal.c',
    'schedule.c',
    'seating.c',
    'traces.c',
    'translate.c',
    dependencies: [chakra, jansson, librail.partial_dependency(includes: true)],
  ),
  dependencies: chakra,
)
replay_tool_sources = files('command.c', 'deal.c', 'player.c', 'report.c')
