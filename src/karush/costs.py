"""What work costs on a CPU, and the sizes that were chosen for speed or memory.

None of these changes what counts as optimal. Work is counted in cycles and never in seconds, so
that a result does not depend on the machine's load. The figures are for a core with AVX-512.
"""

# Threads, and hearing Ctrl-C

#: Cycles of work that repay waking another thread.
THREAD_CYCLES = 2e5
#: Cycles in one compiled call on kernel values. Ctrl-C is heard only between calls.
SWEEP_CYCLES = 3e7
#: Cycles in one call of the active-set method, which loses its factor when it returns.
ACTIVE_SET_CYCLES = 4e8
#: SMO steps in one compiled call.
MOST_SMO_STEPS = 50_000
#: Steps × variables in one call on a batch, if every problem should use its whole budget.
BATCH_CALL_WORK = 10**8
#: Multiplications in one call that couples probabilities.
COUPLING_CALL_WORK = 2**22
#: Above this rank, one call to LAPACK would keep Ctrl-C waiting.
MAX_RANK = 1000

# Caches and memory

#: Values handled at a time by a pass over dense data, so that they stay in the cache.
CACHED_VALUES = 2**17
#: Values in a span of source rows, which every panel reads again from the last cache.
SPAN_VALUES = 2**20
#: Columns of a dense panel that are used while they are in the second-level cache.
PANEL_COLUMNS = 1024
#: Values that one thread reads at a time from an array that is too large to copy.
STREAMED_VALUES = 2**17
#: Values that one thread multiplies or reads at a time, in a product with w or a supplied matrix.
PRODUCT_VALUES = 2**18
#: Kernel values that a user's function is asked for at a time.
FUNCTION_VALUES = 2**20
#: Values of input, and of output, in the rows that are predicted at a time.
PREDICTED_VALUES = 2**21
#: The most feature values that a last search for a common point of two hulls may copy.
MOST_WITNESS_VALUES = 2**25
#: About the bytes that a stored solution takes for each of its functions.
FUNCTION_BYTES = 150
#: The same, for each coefficient.
COEFFICIENT_BYTES = 16

# Kernel values

#: Below this share of non-zeros, skipping the zeros is faster, and the dense form too large.
SPARSE_SHARE = 1 / 3
#: Dense rows with so many columns are searched as 16-bit integers.
INTEGER_COLUMNS = range(96, 2**24)
#: Rows with fewer values are copied together before they are read many times.
SHORT_ROW = 64
#: The fewest targets that read them often enough for that.
GATHERING_TARGETS = 512
#: The rows in a strip of a symmetric product, whose second sums stay in the cache.
SYMMETRIC_ROWS = 384
#: The partial sums of such a product. It is fixed, so that they do not depend on the threads.
SYMMETRIC_PARTS = 16
#: Cycles that a kernel value must cost to be worth storing in float32, for several problems.
DEAR = 1.5
#: The same in float64, for one problem.
VERY_DEAR = 6
#: The same for a row cache in 16 bits.
CACHED_COST = 10.0
#: Cycles that a whole row must cost too, to repay Python's time on that cache.
CACHED_ROW_CYCLES = 1e5
#: The fewest and the most targets of the values that are put in that cache at a time.
CACHE_TARGETS = 256, 2048
#: The most sources of those.
CACHE_SOURCES = 512
#: A problem of no more rows is solved on one block, which is then always worth keeping.
ONE_BLOCK_ROWS = 1536
#: A block of no more rows is kept in float64, which then costs next to nothing.
FLOAT64_BLOCK_ROWS = 300
#: A search and its float64 check cost about so many float32 rows for each support vector.
PASSES = 2
#: Below so many cycles, float32 saves a search less than checking it costs.
FLOAT32_SEARCH_CYCLES = 3e5
#: The same for a prediction.
FLOAT32_PREDICTION_CYCLES = 5e5
#: A prediction of fewer rows does not fill a float32 panel.
FLOAT32_PREDICTION_ROWS = 64
#: With more functions than this for each support vector, their sums overflow the cache, and it is
#: quicker to store the kernel values and finish one sum at a time.
CROWDED_FUNCTIONS = 16
#: A sparse product with w of more multiplications is shared among threads. SciPy uses one.
THREADED_PRODUCT = 2e6
#: A kernel function is tried without the other rows only if that would spare it this many.
WORTH_LEAVING_OUT = 200
#: One new row of this many columns is quicker as single inner products than as a panel.
ONE_ROW_COLUMNS = 48
#: With fewer values in all the sources, the saving is less than NumPy's calls take.
ONE_ROW_VALUES = 2**17
#: The values that one thread reads at a time, which take far longer than waking it.
ONE_ROW_THREAD_VALUES = 2**20
#: With so many classes for each row to predict, evaluating only the pairs that matter is quicker.
ELECTED_CLASSES_A_ROW = 12
#: With more rows than this, evaluating all the pairs for a vector of rows is quicker anyway.
ELECTED_ROWS = 8
#: Sources in one inverted index. A panel's products with them stay in the second-level cache.
INDEXED_SOURCES = 2048
#: Cycles for a matching non-zero in such an index.
MATCH_CYCLES = 1.6
#: Cycles for each byte of a column that it holds whole.
COMMON_BYTE_CYCLES = 0.04
#: Cycles for each byte of a source's values, for each target of a sparse panel.
PANEL_BYTE_CYCLES = 0.033
#: The most rows from which the columns' frequencies are estimated.
FREQUENCY_ROWS = 512

# The dual solver

#: The cycles that Python takes over one round of the solver.
ROUND_CYCLES = 3e5
#: The same, in SMO steps.
ROUND_STEPS = 100
#: A smaller working set does too little to be worth a round.
LEAST_WORKING_SET = 256
#: Up to this many working sets of variables, one block of them all saves the last rounds.
WHOLE_WORKING_SETS = 2.5
#: A working set is solved until its violation is this share of the whole problem's.
WORKING_SET_REDUCTION = 0.25
#: A variable at a bound is set aside when it is this share of the violation from the middle.
SHRINK_BEYOND = 0.4
#: That is worth doing only if no more than this share of the variables would be left.
SHRINK_TO = 0.85
#: The most free variables of the active-set method, each change of which costs their square.
MOST_FREE = 768
#: With more free variables than this, an ill-conditioned problem is solved face by face.
MANY_FREE = 400
#: Each such working set has this many times the last one's free variables.
FACE_GROWTH = 1.45
#: One of them takes about this many cycles × its size³.
FACE_CYCLES = 0.1
#: A solution takes about as long as this many faces of just the free variables.
FACES = 40
#: If a whole budget of SMO leaves a wider relative gap than this, it has hardly begun.
STUCK_GAP = 0.85
#: It is then taken to need this many times the work that it has had.
STUCK_WORK = 1000.0
#: An interior-point solution takes about this many cycles × variables × rank².
INTERIOR_POINT_CYCLES = 3.0
#: Up to this many rows, solving far beyond `tol` costs almost nothing.
TINY_ROWS = 100
#: With no larger share of the support vectors free, a new C is best met by scaling them all.
FEW_FREE = 0.1
#: In octaves of C, with those of gamma counted twice, how far away a useful start can be.
NEAR_OCTAVES = 8

# The compiled loop of a search

#: A working set has this many variables for each free one.
ROOM_FOR_FREE = 2
#: Its least and greatest size.
SET_SIZES = 128, 1536
#: A variable at a bound is left out if it is this share of the violation from the middle.
LEFT_OUT_BEYOND = 0.15
#: A working set that has all the violators is solved to this share of the violation.
COMPLETE_REDUCTION = 0.02
#: The same for any other.
PARTIAL_REDUCTION = 0.3
#: If a larger share of the support vectors is at a bound, a new C is met by scaling them all.
MANY_AT_BOUND = 0.3
#: Without Python's time for it, Newton's method is tried after this share of the usual SMO steps.
NEWTON_SOONER = 0.3
#: In SMO steps, the effort after which one C is hard: so many, and so many for each row.
HARD_STEPS = 40_000, 40

# Many small classes

#: The most rows of a class whose pairs are solved in batches, to share Python's time.
SMALL_CLASS = 400
#: The most variables in a batch, so that its state stays in the cache.
BATCH_VARIABLES = 2**14
#: The pairs of fewer classes than this can afford the whole solver.
FEW_CLASSES = 4
#: A class block has room for eight classes, but at least this many rows.
LEAST_CLASS_BLOCK = 800
#: It has at most this many, to stay in the cache, unless kernel values are very dear.
MOST_CLASS_BLOCK = 2000
#: An audit evaluates classes together up to so many rows.
AUDITED_ROWS = 200
#: The SMO steps that take about as long as the shortest call of Newton's method.
STEPS_BEFORE_NEWTON = 1000

# A cluster

#: The cycles that a round's two trips to the cluster take.
TRIP_CYCLES = 3e7
#: The most values of rows that the driver keeps, or sends in one message.
DRIVER_VALUES = 2**19
#: The most rows that the driver keeps.
DRIVER_ROWS = 2**15
#: The most stored values in a shard. Fewer shards mean fewer tasks in each round.
SHARD_VALUES = 2**25

# Linear solvers: the machine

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

# Linear solvers: products with the design matrix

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

# Linear solvers: threads

#: Cycles of work that are worth a thread.
LINEAR_THREAD_CYCLES = 6e5
#: Cycles that one compiled call may take without keeping Ctrl-C waiting.
LINEAR_CALL_CYCLES = 3e7
#: Pieces of a large product. It is fixed, so that sums do not depend on the number of threads.
LINEAR_PIECES = 8
#: Cycles of work, for each item of a sum, that repay making and adding another partial sum.
LINEAR_PARTIAL_SUM_CYCLES = 30
#: Cycles outside Python that a group of functions takes for each value of the rows, at the least.
LINEAR_GROUP_VALUE_CYCLES = 10
#: The same for one function, far more of whose time is Python's.
LINEAR_SINGLE_VALUE_CYCLES = 2 / 3
#: A group of functions grows until its pass takes so many cycles, which hides Python's time.
LINEAR_GROUP_CYCLES = 1e6
#: Cycles that a group spends on each of its weights, apart from the rows.
LINEAR_GROUP_WEIGHT_CYCLES = 4

# Linear solvers: dual coordinate descent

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

# Linear solvers: Newton's method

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

# Linear solvers: the L1 penalty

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

# Linear solvers: whole fits

#: Up to this many rows, solving far beyond `tol` costs almost nothing.
LINEAR_TINY_ROWS = 60
#: The most values that those rows may have, for that to hold.
LINEAR_TINY_VALUES = 2000
#: Rows whose entries, and not only their norms, go into a fingerprint. All would cost a pass.
LINEAR_FINGERPRINT_ROWS = 64

# Restricted models

#: The rows for each landmark in the first sample that landmarks may come from.
FIRST_SAMPLE = 5
#: Each later sample is this many times the last.
SAMPLE_GROWTH = 4
#: The most steps for each row of a sample. Its support vectors are nearly known by then.
SAMPLE_STEPS = 10
#: If a sample has this many times `max_vectors` support vectors, all the rows will have too many.
HOPELESS_VECTORS = 1.25
#: The fewest rows for each landmark in the first stage of a head start.
FIRST_STAGE_ROWS = 10
#: Each later stage has this many times the rows.
STAGE_GROWTH = 6
#: The most rows for each landmark that a Hessian is estimated from.
HESSIAN_ROWS = 8
#: A search is slow after each run of so many steps, and its Hessians then get four times the rows.
SLOW_STEPS = 24
#: The rows whose coordinates are held at once.
HESSIAN_CHUNK = 512
#: The most threads that sum a Hessian, since each holds a matrix of its own.
HESSIAN_PARTS = 4
#: The cycles of a multiply-add in the products that make a Hessian.
HESSIAN_CYCLES = 0.03
#: The most steps of L-BFGS that one Hessian serves for.
STEPS_A_HESSIAN = 8
#: The largest `max_vectors`. A fit holds about eight m × m matrices, which is 25 GB for this m.
MOST_LANDMARKS = 20_000
#: The cycles of a kernel value above which a row's coordinates are better stored: 80 columns.
DEAR_COORDINATE = 3.0
#: With fewer rows, setting some aside saves less than a second look at them costs.
SHRINKING_ROWS = 8192
#: The rows on which a step is tried, to see how far it moves their residuals.
PROBED_ROWS = 512
#: A row is set aside if it is this many times as far from the band.
SHRINK_BEYOND_STEPS = 3.0
#: With n rows, a Hessian of this many times n/m of them costs about a fifth of a pass.
HESSIAN_SHARE = 5.0
#: The most rows in a local shard. It bounds the temporary arrays, and Python's time for each call
#: is small beside such a shard's.
LOCAL_SHARD_ROWS = 2**17
#: The coordinates that one product makes. With fewer, more zeros are skipped but BLAS is slower.
WHITENED_COLUMNS = 256
#: The most rows of a class that a sigmoid is fitted to, which are plenty for its two parameters.
CALIBRATED_ROWS = 2**16
#: The share of the landmarks that is drawn at random, and then that after each round of pursuit.
PURSUIT_SHARES = 0.25, 0.6, 1.0
#: The most rows for each landmark in the fits that guide it.
PURSUIT_ROWS = 60
#: With a smaller `_shortfall`, random landmarks lose too little to repay those fits.
PURSUED_SHORTFALL = 1.0

# A head start for an exact fit

#: With fewer rows, even the fit to a sample that decides on one would be noticed.
HEAD_START_ROWS = 15_000
#: The least cycles in one pass over the rows and support vectors that repay it.
HEAD_START_CYCLES = 2e8
#: It helps only if a smaller share than this of the sample's support vectors is free.
HEAD_START_FREE = 0.5
#: The fewest and the most landmarks.
HEAD_START_LANDMARKS = 300, 1000
#: The most steps on the samples, and then on all the rows.
HEAD_START_STEPS = 30
#: The cycles of such a pass that even one slow core is sure to have in a second of `max_time`.
SURE_CYCLES_A_SECOND = 2e8
#: With more cycles than this in its whole kernel matrix, an exact fit may take minutes.
LONG_FIT_CYCLES = 1e11
