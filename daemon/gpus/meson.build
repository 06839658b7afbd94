gpus_sources = files('device_memory.c', 'gpus.c', 'loans.c', 'nearness.c', 'nvlinks.c', 'report.c')
