test_memory_transport = declare_dependency(
  link_with: static_library('memory_transport', 'memory_transport.c', dependencies: base),
  dependencies: base,
)

link_rig = declare_dependency(
  link_with: static_library(
    'link_rig',
    'rig.c',
    'rig_fabric.c',
    'spy.c',
    'striped.c',
    dependencies: [proxy, test_memory_transport],
  ),
  dependencies: [proxy, test_memory_transport, cmocka],
)

foreach name, media : {
  'conformance': ['memory', 'io_uring', 'epoll'],
  'cuts': ['memory', 'io_uring', 'epoll'],
  'proxy': ['io_uring', 'epoll'],
  'archive': [],
  'fairness': [],
  'frames': [],
  'gate': [],
  'poller': [],
  'rail_faults': [],
  'striping': [],
}
  link_test = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: link_rig)
  foreach medium : media
    test('@0@ over @1@'.format(name, medium), link_test, args: medium, suite: 'link', timeout: 120)
  endforeach
  if media.length() == 0
    test(name, link_test, suite: 'link', timeout: 120)
  endif
endforeach

test(
  'event_queue',
  executable(
    'test_event_queue',
    'test_event_queue.c',
    link_args: '-Wl,--wrap=reallocarray,--wrap=usleep',
    dependencies: [proxy, cmocka],
  ),
  suite: 'link',
)
