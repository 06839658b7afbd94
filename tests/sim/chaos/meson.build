chaos_seams = []
foreach name : [
  'clock_gettime',
  'randombytes_buf',
  'tuning_default',
  'identity_read',
  'client_answer',
  'pins_unmap',
  'reception_open',
  'greeting_dial_from',
  'proxies_command',
  'worker_submit',
]
  chaos_seams += '-Wl,--wrap=' + name
endforeach

test_chaos = executable(
  'test_chaos',
  'calls.c',
  'clients.c',
  'daemons.c',
  'endings.c',
  'events.c',
  'fabric.c',
  'jobs.c',
  'mail.c',
  'one_sided.c',
  'programs.c',
  'seams.c',
  'seed.c',
  'strikes.c',
  'tally.c',
  'test_chaos.c',
  link_args: chaos_seams,
  dependencies: [simulation, control_plane],
)

# Perturbing would write to every link's rings.
test('chaos', test_chaos, suite: 'sim', env: {'MALLOC_PERTURB_': '0'}, timeout: 300)

if get_option('b_sanitize') == 'none'
  test(
    'planted bugs',
    find_program('planted.py'),
    args: [meson.project_build_root(), 'replay-applied-twice', 'cancel-without-fence', 'charge-leaked-by-claim'],
    depends: test_chaos,
    suite: 'sim',
    timeout: 300,
  )
endif
