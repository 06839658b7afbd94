# './dev fuzz' builds this with libFuzzer. Any other build replays seeds and saved inputs.
if not has_verbs or not libfabric.found()
  test('needs the headers of libibverbs and libfabric', find_program('sh'), args: ['-c', 'exit 77'], suite: 'fuzz')
  subdir_done()
endif

has_libfuzzer = '-fsanitize=fuzzer-no-link' in get_option('c_args')

fuzz_wrapped = {
  'confine.c': 'fopen posix_spawn execv fexecve getaddrinfo getpwnam_r getgrnam_r socket bind connect getsockname getpeername',
  'fabrics.c': 'verbs_received ofi_complete',
  'hardware.c': 'dlopen discover_rdma verbs_drain',
  'links.c': 'tcp_adopt link_attach',
  'nodes.c': 'handover_accept handover_settle identity_open_process',
  'peers.c': 'handshake_prove outbox_post tcp_output_add',
  'state.c': 'archive_file_read handover_decline',
  'turns.c': 'pthread_create pthread_join worker_submit sem_wait epoll_wait spin_wait_for clock_gettime randombytes_buf',
}
fuzz_link_args = has_libfuzzer ? ['-fsanitize=fuzzer'] : []
foreach source, names : fuzz_wrapped
  foreach name : names.split()
    fuzz_link_args += '-Wl,--wrap=' + name
  endforeach
endforeach

fuzz = executable(
  'fuzz',
  fuzz_wrapped.keys(),
  'config.c',
  'control.c',
  'descriptors.c',
  'edits.c',
  'entry.c',
  'files.c',
  'greeting.c',
  'mutator.c',
  'ranks.c',
  'scene_graphs.c',
  'scene_one_sided.c',
  'scene_requests.c',
  'scenes.c',
  'status.c',
  'topology.c',
  'trace.c',
  has_libfuzzer ? [] : 'replay.c',
  c_args: [
    '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
    '-DBUILD_ROOT="@0@"'.format(meson.project_build_root()),
  ],
  link_args: fuzz_link_args,
  link_depends: [nic_model, efa_model, cuda_stand_in],
  dependencies: [control_plane, replay_core, verbs_headers, ofi_headers],
)

# With the inputs that once found a bug.
foreach target, finds : {
  'control': ['cause-without-words'],
  'descriptors': [],
  'files': [],
  'greeting': [],
  'peers': ['bool-on-the-wire', 'redial-storm', 'relay-without-steps'],
  'state': ['bool-of-seven', 'exchange-of-no-member', 'no-threads'],
  'status': [],
  'trace': [],
}
  paths = []
  foreach find : finds
    paths += meson.current_source_dir() / 'finds' / target + '-' + find
  endforeach
  test(target, fuzz, args: paths, env: {'FUZZ_TARGET': target}, suite: 'fuzz', timeout: 300)
endforeach
