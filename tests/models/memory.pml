/*
 * Shared memory with a store buffer for each thread, which is what C11's orders come to on x86-64.
 * A relaxed or release store is buffered. A sequentially consistent store, a read-modify-write and
 * a fence wait for the buffer to drain. The includer defines WORDS and THREADS (up to 4), and each
 * thread has its number in `me`.
 */

byte memory[WORDS];
chan buffer[THREADS] = [4] of { byte, byte };
byte buffered[THREADS * WORDS], newest[THREADS * WORDS];

/* The mutant to run, from the environment. Zero is the code as it is. */
local byte mutant;

#define load(word) (buffered[me * WORDS + word] -> newest[me * WORDS + word] : memory[word])
#define drained (len(buffer[me]) == 0)

inline store_buffered(word, value)
{
	atomic {
		buffer[me] ! word, value;
		buffered[me * WORDS + word]++;
		newest[me * WORDS + word] = value
	}
}

inline store(word, value)
{
	d_step { drained; memory[word] = value }
}

/* A sequentially consistent store that one mutant makes a relaxed one. */
inline store_unless(weakened, word, value)
{
	if
	:: d_step { mutant != weakened && drained; memory[word] = value }
	:: atomic { mutant == weakened; store_buffered(word, value) }
	fi
}

inline drain_one(thread)
{
	buffer[thread] ? word, value;
	memory[word] = value;
	buffered[thread * WORDS + word]--;
	newest[thread * WORDS + word] =
		(buffered[thread * WORDS + word] -> newest[thread * WORDS + word] : 0);
	word = 0;
	value = 0
}

proctype caches()
{
	byte word, value;
end:	do
	:: d_step { drain_one(0) }
	:: d_step { drain_one(1) }
	:: d_step { drain_one(2) }
#if THREADS > 3
	:: d_step { drain_one(3) }
#endif
	od
}

inline start_memory()
{
	c_code { now.mutant = getenv("MUTANT") ? atoi(getenv("MUTANT")) : 0; };
	run caches()
}
