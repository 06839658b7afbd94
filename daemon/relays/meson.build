relays_sources = files(
  'canvass.c',
  'charter.c',
  'crew.c',
  'crew_keep.c',
  'duty.c',
  'neighbours.c',
  'posts.c',
  'relays.c',
  'report.c',
  'steward.c',
  'tunings.c',
)
