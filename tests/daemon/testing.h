/* cmocka, with what it needs first, and a check for faults. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/fault.h"

#define assert_fault(fault, expected_code, expected_text)                                      \
	do {                                                                                   \
		if ((fault)->code != (expected_code) || !strstr((fault)->text, expected_text)) \
			fail_msg("expected %d with \"%s\", got %d: \"%s\"", expected_code,     \
				 expected_text, (fault)->code, (fault)->text);                 \
	} while (0)
