clients_sources = files(
  'allocation.c',
  'allocation_device.c',
  'allocation_keep.c',
  'client.c',
  'domains.c',
  'join.c',
  'join_keep.c',
  'keep.c',
  'lease.c',
  'pins.c',
  'site_keep.c',
  'site_record.c',
)
