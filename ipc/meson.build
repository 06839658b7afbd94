ipc_include = include_directories('include')
ipc_library = static_library(
  'ipc',
  'client_page.c',
  'collective.c',
  'control.c',
  'domain.c',
  'entry_list.c',
  'lane.c',
  'lease_cost.c',
  'match.c',
  'member.c',
  'member_collectives.c',
  'member_mailbox.c',
  'member_messages.c',
  'member_waits.c',
  'member_watch.c',
  'pair.c',
  'plan_store.c',
  'program.c',
  'run.c',
  'run_dir.c',
  'segment.c',
  'shared_memory.c',
  'site.c',
  'team.c',
  'tie_book.c',
  'ties.c',
  include_directories: ipc_include,
  dependencies: plan,
)
ipc = declare_dependency(link_with: ipc_library, include_directories: ipc_include, dependencies: plan)

install_data('include/railyard/rma_types.h', install_dir: include_dir / 'railyard', install_tag: 'devel')
