"""What the linear solvers' operations cost, and the sizes that are chosen for speed."""

# The machine.

#: Float64 values in a cache line.
LINEAR_CACHE_LINE_VALUES = 8
#: Values that a core's own cache holds. Larger weights are prefetched.
LINEAR_CORE_CACHE_VALUES = 2**18
#: Values that the last cache holds. Beyond it, reading rows out of order is slow.
LINEAR_LAST_CACHE_VALUES = 8e5
#: Dense data with more values outrun the CPU's own prefetcher, even when read in order.
LINEAR_STREAMED_VALUES = 10**6
#: Contiguous values that are prefetched to hide memory's latency. The CPU fetches any that follow.
LINEAR_PREFETCH_VALUES = 128
#: The same for the entries of a sparse row.
LINEAR_PREFETCH_ENTRIES = 200
#: Float64 lanes that estimates assume. It is fixed, so that hosts choose the same methods.
LINEAR_NOMINAL_LANES = 8

# Products with the design matrix.

#: Cycles to begin a row's product with the weights.
LINEAR_ROW_CYCLES = 15
#: Cycles for an entry of a dense row times one weight.
LINEAR_DENSE_ENTRY_CYCLES = 0.6
#: Cycles for an entry of a sparse row times one weight.
LINEAR_SPARSE_ENTRY_CYCLES = 2.0
#: Cycles for an entry of a dense row times a vector of weights.
LINEAR_DENSE_VECTOR_CYCLES = 1.5
#: Cycles for an entry of a sparse row times a vector of weights.
LINEAR_SPARSE_VECTOR_CYCLES = 3.0
#: Cycles to begin a dense row's outer product.
LINEAR_DENSE_OUTER_CYCLES = 10
#: Cycles to begin a sparse row's outer product.
LINEAR_SPARSE_OUTER_CYCLES = 20
#: Items of a dense row's outer product that one cycle yields, counting both triangles.
LINEAR_DENSE_PAIRS_PER_CYCLE = 22
#: Cycles for an item of a sparse row's outer product, counting both triangles.
LINEAR_SPARSE_PAIR_CYCLES = 1.5
#: Dense rows whose outer products are added at a time: the block stays in the cache.
LINEAR_NORMAL_BLOCK_ROWS = 64
#: Dense data with no more columns are also kept transposed, so that a vector holds several rows.
LINEAR_NARROW_COLUMNS = 16
#: Entries that one compiled call transposes, so that Ctrl-C is not kept waiting.
LINEAR_TRANSPOSE_ENTRIES = 2**20
#: Cycles to gather and transpose an entry.
LINEAR_TRANSPOSE_ENTRY_CYCLES = 10

# Threads.

#: Cycles of work that are worth a thread.
LINEAR_THREAD_CYCLES = 6e5
#: Cycles that one compiled call may take without keeping Ctrl-C waiting.
LINEAR_CALL_CYCLES = 3e7
#: Pieces of a large product. It is fixed, so that sums do not depend on the number of threads.
LINEAR_PIECES = 8
#: Cycles of work, for each item of a sum, that repay making and adding another partial sum.
LINEAR_PARTIAL_SUM_CYCLES = 30
#: With fewer values in the rows, a group's fit is so much Python that threads only contend.
LINEAR_THREADED_GROUP_VALUES = 20_000
#: The same for fits of single functions, which spend more of their time in Python.
LINEAR_THREADED_SINGLE_VALUES = 300_000
#: A group of functions grows until its pass takes so many cycles, which hides Python's time.
LINEAR_GROUP_CYCLES = 1e6
#: Cycles that a group spends on each of its weights, apart from the rows.
LINEAR_GROUP_WEIGHT_CYCLES = 4

# Dual coordinate descent.

#: Cycles to shuffle and queue a row.
LINEAR_VISIT_CYCLES = 20
#: Cycles that a row waits for memory, if the data outgrow the last cache.
LINEAR_CACHE_MISS_CYCLES = 80
#: Cycles for a coordinate step of the hinge loss, in a vector of functions.
LINEAR_HINGE_STEP_CYCLES = 25
#: Cycles for each class in a coordinate step of Crammer and Singer's loss.
LINEAR_JOINT_STEP_CYCLES = 60
#: Cycles that Python spends on a round.
LINEAR_ROUND_CYCLES = 1.2e5
#: What measuring every row after a round costs, in passes.
LINEAR_MEASURING_PASSES = 0.3
#: Passes that even a well-conditioned problem takes.
LINEAR_EASY_PASSES = 8
#: No descent counts as cheaper than this, so a small fit compiles one method and not two.
LINEAR_LEAST_DESCENT_CYCLES = 2e6
#: A round may take this fraction of the descent's cycles, so that its pace is checked in time.
LINEAR_ROUND_ALLOWANCE = 0.25
#: A descent spends this fraction of its cycles before a slow pace may end it.
LINEAR_DESCENT_TRIAL = 0.2
#: Rows are dropped when they are further from moving than this fraction of the largest violation.
LINEAR_SHRINKING_MARGIN = 0.1
#: Rows whose violation is above this fraction of the largest get up to half a pass to themselves.
LINEAR_REVISIT_VIOLATION = 0.3
#: The most extra visits to a row in a pass. By then the other rows need to catch up.
LINEAR_MAX_REVISITS = 100
#: Steps take a row's squared norm times this, which saves passes. Any factor above ½ converges.
LINEAR_OVER_RELAXATION = 0.75

# Newton's method.

#: Cycles that Python spends on a step.
LINEAR_NEWTON_STEP_CYCLES = 1.5e5
#: Cycles that Python spends on a batched or an L1 step, which take more array operations.
LINEAR_ARRAY_STEP_CYCLES = 2e5
#: Cycles that NumPy spends on each item of the vectors or the matrix of Newton's equations.
LINEAR_ARRAY_ITEM_CYCLES = 6
#: Cycles for a row's dual updates in a step, with the hinge loss.
LINEAR_HINGE_UPDATE_CYCLES = 8
#: The same for each class, with Crammer and Singer's loss.
LINEAR_JOINT_UPDATE_CYCLES = 200
#: Steps that a squared loss usually takes.
LINEAR_SQUARED_NEWTON_STEPS = 8
#: Steps that a squared loss usually takes after a start from a sample.
LINEAR_SAMPLED_NEWTON_STEPS = 4
#: Steps that the hinge loss usually takes.
LINEAR_HINGE_NEWTON_STEPS = 25
#: Steps that Crammer and Singer's loss usually takes.
LINEAR_JOINT_NEWTON_STEPS = 35
#: With fewer rows, a start from a sample saves less than it costs.
LINEAR_SAMPLE_ROWS = 30_000
#: With fewer rows for each column, a sample is too small to give useful weights.
LINEAR_SAMPLE_ROWS_PER_COLUMN = 100
#: A sample takes one row in so many. A prime seldom matches a period in the data.
LINEAR_SAMPLE_STRIDE = 11
#: A lower C keeps the sample from overfitting, and makes it quick to solve.
LINEAR_SAMPLE_C_FACTOR = 0.3
#: A Cholesky factor takes side³ over this many cycles.
LINEAR_CHOLESKY_CUBES_PER_CYCLE = 40
#: With a longer side, LAPACK would keep Ctrl-C waiting.
LINEAR_MAX_CHOLESKY_SIDE = 2100
#: Cycles for each entry of a dense row, for each pair of rows in their Gram matrix.
LINEAR_DENSE_GRAM_CYCLES = 0.06
#: The same for sparse rows.
LINEAR_SPARSE_GRAM_CYCLES = 0.3
#: A Gram matrix of the active rows that took more cycles would keep Ctrl-C waiting.
LINEAR_MAX_GRAM_CYCLES = 4e8
#: Cycles that Python spends on an iteration of conjugate gradients, or on a block of a matrix.
LINEAR_CG_ITERATION_CYCLES = 6e4
#: Iterations expected of the first system, which is the easiest.
LINEAR_FIRST_CG_ITERATIONS = 15
#: Iterations expected of a system, over a whole fit.
LINEAR_TYPICAL_CG_ITERATIONS = 25
#: The weight of the data's diagonal in a sparse preconditioner. Text does better with a flat one.
LINEAR_SPARSE_PRECONDITIONER = 0.01
#: The most numbers in the rows' outer products, which batched steps keep in memory.
LINEAR_BATCH_PRODUCTS = 2e6
#: The most decision values in a batch. With more, Python's time no longer matters.
LINEAR_BATCH_VALUES = 2e5
#: A small LU factor takes side³ over this many cycles.
LINEAR_LU_CUBES_PER_CYCLE = 10
#: Cycles that a batched solve spends on each item of a matrix, apart from its factor.
LINEAR_LU_ITEM_CYCLES = 15

# The L1 penalty.

#: How many times as long as Newton's method the L1 solver takes.
LINEAR_L1_SLOWDOWN = 3
#: Cycles that Python spends on a pass over the working set.
LINEAR_L1_PASS_CYCLES = 2e4
#: Cycles to begin a step in one weight.
LINEAR_L1_COLUMN_CYCLES = 100
#: Cycles that such a step spends on an entry of a dense column.
LINEAR_L1_DENSE_ENTRY_CYCLES = 1.5
#: Cycles that such a step spends on an entry of a sparse column.
LINEAR_L1_SPARSE_ENTRY_CYCLES = 8
#: What conjugate gradients cost, in passes over the non-zero weights.
LINEAR_L1_SOLVE_PASSES = 30
#: Weights in a working set, beyond twice the non-zero ones. A small set keeps early passes cheap.
LINEAR_L1_WORKING_SET = 100
#: A zero weight is left out if its slope is this far below the penalty's.
LINEAR_L1_SHRINKING_MARGIN = 0.05
#: The fewest passes that a round may take, so that it repays choosing the working set.
LINEAR_L1_MIN_PASSES = 3
#: The most passes in a round, after which the working set is out of date.
LINEAR_L1_MAX_PASSES = 100
#: Newton steps in a round, which share one copy of the non-zero weights' columns.
LINEAR_L1_NEWTON_STEPS = 5
#: A path's first C, over the C at which all weights are zero. Up to it, a fit from zero is quick.
LINEAR_L1_PATH_START = 100
#: The growth of C at each stage of the path. Each stage is still a good start for the next.
LINEAR_L1_PATH_GROWTH = 20
#: A stage is skipped from this fraction of the final C on, as it would cost nearly as much.
LINEAR_L1_PATH_END = 1 / 3

# Whole fits.

#: Up to this many rows, solving far beyond `tol` costs almost nothing.
LINEAR_TINY_ROWS = 60
#: The most values that those rows may have, for that to hold.
LINEAR_TINY_VALUES = 2000
#: Rows whose entries, and not only their norms, go into a fingerprint. All would cost a pass.
LINEAR_FINGERPRINT_ROWS = 64
