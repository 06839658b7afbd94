trace_sources = files('frames.c', 'relay.c', 'session.c', 'subject.c', 'tap.c', 'trace.c')
