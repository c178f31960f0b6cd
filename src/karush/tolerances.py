"""What counts as rounding, and how long a search goes on without progress. `tol` is the user's."""

# The certificate

#: A relative violation of the dual's constraints that is only rounding.
FEASIBLE = 1e-9
#: A search puts right a drift of its sums above this, well before it could be infeasible.
DRIFT = 1e-12
#: The usual error of x·z / (|x|·|z|) when both rows are rounded to 16-bit integers.
INTEGER_ERROR = 1e-5
#: The ridge of a face: a share of the diagonal, and one of the usual residual over the box's width.
FACE_RIDGES = 1e-10, 0.2
#: Float64 sums are updated, and not made afresh, while the changes add up to this share of Σ|β|.
SHORT_UPDATES = 0.3
#: Scaling a model may leave a variable this share of its bound away from it. It counts as there.
AT_BOUND = 1e-11
#: Figures below this are never doubted, however small `tol` is.
UNDOUBTED = 1e-6
#: A function is flat if it varies by less than these shares of `unit` and of the targets' range.
FLAT_OF_UNIT, FLAT_OF_TARGETS = 0.01, 0.005
#: A ½|w|² that is this share of the dual objective is lost in its rounding.
ROUNDED_SQUARE = 1e-13
#: A larger C would overflow the search. If the optimum needs no slack, it is the same for this one.
LARGEST_SEARCHED_C = 1e30
#: A larger C would overflow the certificate. Any slack at all is then the whole objective anyway.
LARGEST_JUDGED_C = 1e200
#: The rows whose kernel values tell how flat a one-class kernel is.
FLATNESS_ROWS = 64
#: Its higher-order terms are sought down to this share of its values, which leaves digits for tol.
FINEST_CONTRAST = 1e-9

# Errors of kernel sums

#: How many times its estimated or observed error a sum must be from mattering.
SAFETY = 8.0
#: So many of the float32 sums that are closest to mattering are always recomputed, to see errors.
CHECKED_SUMS = 32
#: One source row in so many tells how many lie near a target.
SOURCES_A_SAMPLE = 64
#: Beyond this gamma·|x|², expanding |x − z|² loses digits that matter.
FAR_NORM = 2e4
#: Beyond this gamma·centre², subtracting a column's centre does too.
FAR_CENTRE = 1e10
#: What is left of a diagonal entry in a Cholesky factorisation when only rounding is left.
NEGLIGIBLE_PIVOT = 2e-14
#: A sum that is this share of its terms has the same sign in whatever order they are added.
CLEAR_SIGN = 1e-12
#: Numbers between this and its inverse can be multiplied in float32.
FLOAT32_RANGE = 1e18

# Supplied matrices

#: At a unit diagonal, asymmetry or a negative eigenvalue up to this is float32's rounding.
FLOAT32_ROUNDING = 1e-5
#: The same for float64, which nothing can be asked to beat.
FLOAT64_ROUNDING = 1e-11
#: The rows whose definiteness is checked where even float32's rounding would be harmless.
FEW_CHECKED_ROWS = 300
#: The rows that are checked otherwise. Such a fit is slow in any case.
MANY_CHECKED_ROWS = 1000
#: The rows on which a kernel function is tried before it is called on parts of the data.
TRIED_ROWS = 200

# The dual solver

#: The share of `tol` that a tiny problem is solved to.
TINY_TOL = 1e-9
#: Descents without progress before giving up.
PATIENCE = 3
#: Descents of a batch to ever tighter targets, before its unfinished problems go on alone.
BATCH_ROUNDS = 5
#: The least share of one such target that the next can be.
BATCH_TIGHTENING = 1e-4
#: The interior-point method needs a few dozen iterations, unless float64 has run out.
MOST_INTERIOR_ITERATIONS = 100
#: Its relative gap at which the bounds that hold are plain.
INTERIOR_GAP = 1e-11
#: The steps that may then make its solution exact.
POLISH_STEPS = 10_000

# Probabilities and searches

#: A sigmoid averages over many decision values, so its folds need few digits.
CALIBRATION_TOL = 5e-2
#: No pair is ever quite certain, which keeps the coupling regular and the log loss finite.
LEAST_PROBABILITY = 1e-7
#: A search for C and gamma ends after so many tries without a gain.
SEARCH_PATIENCE = 3
#: A gain of less than this share of the folds' own spread is not worth following.
LEAST_GAIN = 0.02
#: It also ends with so many points.
MOST_SEARCH_POINTS = 60
#: C rises by at most so many factors of four. On smooth targets the score gains a little all the
#: way along the ridge, until the kernel sums cancel beyond what float64 can certify.
MOST_STEPS_OF_C = 13
#: Below this `tol`, float32's rounding would soon be in the way.
FLOAT32_TOL = 1e-4
#: In units of `tol`, the largest estimate of the error of a fold's sums. Real ones are smaller.
FOLD_NOISE = 10

# Linear solvers: rounding

#: The least divisor, which keeps a quotient finite.
LINEAR_LEAST_DIVISOR = 1e-300
#: The largest C·|x|² that is accepted. Products of such numbers must not overflow.
LINEAR_MAX_SCALE = 1e100
#: How near its bound β/C counts as on it. A stored β gives β/C back only to rounding.
LINEAR_AT_BOUND = 1e-15
#: A class's surplus of multipliers, as a fraction of them all, that is only rounding.
LINEAR_BALANCE_ROUNDING = 1e-13
#: Fractions of a pass add up to a whole number of iterations only this closely.
LINEAR_ITERATION_ROUNDING = 1e-9
#: A relative change of the objective that is only rounding.
LINEAR_OBJECTIVE_ROUNDING = 1e-14
#: The smallest gap that weights in float32 are trusted to reach.
LINEAR_FLOAT32_GAP = 1e-5

# Linear solvers: certificates

#: Rounding below this fraction of the objective never casts doubt on a certificate.
LINEAR_HARMLESS_ROUNDING = 1e-9
#: How many times its estimated rounding Aᵀβ may exceed the L1 penalty's bound by.
LINEAR_L1_FEASIBILITY_SAFETY = 10
#: Weights may grow by this fraction of `tol`, which adds at most a quarter of `tol` to the gap.
LINEAR_WEIGHT_GROWTH = 1 / 8
#: The gap that a tiny fit goes on to, so that a weight and as many copies give the same model.
LINEAR_TINY_GAP = 1e-13
#: The gap that accepts all-zero L1 weights. `tol` would hide the C at which they leave zero.
LINEAR_ZERO_WEIGHTS_GAP = 1e-14
#: Fingerprints that differ by no more than this fraction differ by rounding.
LINEAR_FINGERPRINT_ROUNDING = 1e-12
#: Decision values that vary by no more than this fraction of their size are a constant.
LINEAR_CONSTANT_SPREAD = 1e-9

# Linear solvers: starts and limits

#: Below this gap, a point is near enough to the optimum for Newton's method to be quick.
LINEAR_NEAR_START_GAP = 0.1
#: Iterations that a resumed fit takes however late it is, so that it always makes progress.
LINEAR_RESUMED_ITERATIONS = 16
#: Iterations after which the kernel solver takes over a linear kernel's problem regardless.
LINEAR_KERNEL_ITERATIONS = 1000
#: The gap asked for a linear kernel, over `tol`. The kernel solver's own measurement must pass.
LINEAR_KERNEL_GAP = 0.5
#: The same for the violation. The kernel solver adds the worst on either side, so it is under ½.
LINEAR_KERNEL_VIOLATION = 0.4

# Linear solvers: coordinate descent

#: A round ends when its gap, or for L1 its violation, has fallen by this factor.
LINEAR_ROUND_REDUCTION = 0.03
#: A last round aims at this fraction of the goal, to leave room for the rows that it dropped.
LINEAR_ROUND_AIM = 0.7
#: The aim is lowered by this factor whenever the true gap misses a goal that the estimate met.
LINEAR_TIGHTENING = 0.3
#: The lowest estimate that the aim is lowered from, as a fraction of the goal: 0 is out of reach.
LINEAR_LEAST_TIGHTENING = 1e-6
#: Passes after which Newton's method takes over, with room left within the default `max_iter`.
LINEAR_MAX_PASSES = 500

# Linear solvers: Newton's method

#: The most that a typical row's C·|x|²/σ starts at. Separable classes need no more, however large
#: C is, and far more would cost the equations their digits.
LINEAR_FIRST_CURVATURE = 1e4
#: Above this fraction of a typical residual, σ itself may be why a round makes no progress.
LINEAR_SMALL_SIGMA = 1e-3
#: A smaller σ is dropped for a squared loss, whose own smoothing is ½.
LINEAR_NEGLIGIBLE_SIGMA = 0.1
#: The fraction of a row's curvature that a free intercept is given, to keep the equations regular.
LINEAR_INTERCEPT_CURVATURE = 1e-6
#: Rounds without progress before giving up.
LINEAR_NEWTON_PATIENCE = 6
#: A round makes progress if the primal falls by this fraction of its distance to the best dual.
LINEAR_NEWTON_PRIMAL_PROGRESS = 0.1
#: A round also makes progress if the distance to the goal falls below this fraction of its least.
LINEAR_NEWTON_GAP_PROGRESS = 0.7
#: The most steps in a round. New multipliers then help more than further steps.
LINEAR_MAX_NEWTON_STEPS = 50
#: A round may end when what is left of it is this small beside the move of the multipliers.
LINEAR_INEXACT_ROUND = 3e-3
#: The fraction of the goal that the penalty gap may take. The rest is for the rows.
LINEAR_PENALTY_GAP_FRACTION = 0.3
#: A slope that is this fraction of the objective is only rounding.
LINEAR_SLOPE_ROUNDING = 1e-15
#: The same for the penalty gap, which is the square of a gradient.
LINEAR_PENALTY_GAP_ROUNDING = 1e-24
#: A line search may stop short of the minimum with this fraction of its first slope left.
LINEAR_LINE_SEARCH_UNDERSHOOT = 0.1
#: The same beyond the minimum, where the objective can rise steeply.
LINEAR_LINE_SEARCH_OVERSHOOT = 1e-3
#: The fraction of the first slope that a line search aims to leave, so as to land between those.
LINEAR_LINE_SEARCH_AIM = 0.02
#: A line search whose bracket is this narrow, relatively, has met a corner and ends.
LINEAR_LINE_SEARCH_BRACKET = 1e-6
#: The most trials in a line search, which are enough to cross 36 orders of magnitude.
LINEAR_LINE_SEARCH_STEPS = 60
#: Fractions of the diagonal that are added in turn, until rounding lets a Cholesky factor exist.
LINEAR_CHOLESKY_JITTERS = tuple(10.0**power for power in range(-15, 1, 2))
#: How far conjugate gradients first lower their residual. Early directions need not be accurate.
LINEAR_FIRST_CG_ACCURACY = 0.1
#: The furthest that they are asked to: its square is float64's rounding.
LINEAR_BEST_CG_ACCURACY = 1e-8
#: The most iterations for one system. A partial solution is still a direction of descent.
LINEAR_MAX_CG_ITERATIONS = 1000
#: The least penalty in Woodbury's identity, over the Hessian's diagonal. Less leaves no digits.
LINEAR_WOODBURY_LEAST_PENALTY = 1e-10
#: How far its solution is refined, to count as exact.
LINEAR_WOODBURY_ACCURACY = 1e-6
#: The most iterations of that refinement, which usually takes a few.
LINEAR_WOODBURY_ITERATIONS = 20
#: Batched steps after which the unfinished problems are hard ones, and are solved alone.
LINEAR_MAX_BATCH_STEPS = 30
#: A batched step that raised the objective is tried again at this fraction of its length.
LINEAR_BATCH_BACKTRACKING = 0.4
#: The fraction of the diagonal that keeps a batch regular where rounding swallows the penalty.
LINEAR_BATCH_JITTER = 1e-12

# Linear solvers: the L1 penalty

#: A relative change of a slope, a curvature or a gain that is only rounding.
LINEAR_L1_ROUNDING = 1e-12
#: A coordinate step that has been halved to this fraction without gaining is dropped.
LINEAR_L1_SHORTEST_STEP = 1e-9
#: The fraction of the Hessian's diagonal that is first added, as columns may be dependent.
LINEAR_L1_FIRST_DAMPING = 1e-4
#: The least such damping, which is rounding.
LINEAR_L1_MIN_DAMPING = 1e-15
#: The most such damping. With more, a step would be no better than coordinate descent.
LINEAR_L1_MAX_DAMPING = 1e-2
#: How far conjugate gradients lower their residual. Weights that reach zero spoil a better step.
LINEAR_L1_CG_ACCURACY = 0.01
#: The gap of a stage on the path to C, which is only a start for the next.
LINEAR_L1_PATH_GAP = 0.3
#: Rounds without progress before giving up.
LINEAR_L1_PATIENCE = 15
#: A round makes progress if the primal falls by this fraction of `tol`, relatively.
LINEAR_L1_PRIMAL_PROGRESS = 1e-3
#: A round also makes progress if the gap falls below this fraction of its least.
LINEAR_L1_GAP_PROGRESS = 0.9

# Restricted models

#: The least and the greatest squared distance from the span, at unit length, below which a
#: landmark is left out. A nearer one would have a huge coefficient, and add next to nothing.
LANDMARK_PIVOTS = 1e-12, 1e-4
#: If C·K(x, x) is larger, even the least of those could leave out a direction that matters.
LARGEST_RESTRICTED_SCALE = 1e10
#: With a landmark nearer than this, float32 sums would be mostly cancellation.
FLOAT32_PIVOT = 2e-5
#: A model's support vectors count as linearly dependent only at rounding level.
DEPENDENT_PIVOT = 1e-14
#: The tolerance of a fit to a sample, which only starts another.
STAGE_TOL = 2e-2
#: That of the last such fit, whose steps cost a sixth of those on all the rows.
LAST_STAGE_TOL = 2e-3
#: That of a restricted fit which starts an exact one. Its band is then a few per cent of the rows.
HEAD_START_TOL = 3e-4
#: The least tolerance of a fold, whose decision values only fit a sigmoid or give a score.
RESTRICTED_FOLD_TOL = 2e-3
#: The share of `tol` that a search aims at, which leaves room for its rounding.
RESTRICTED_TARGET = 0.9
#: A search has stalled after so many steps that have not lowered its gap by a tenth.
RESTRICTED_PATIENCE = 100
#: Enough steps for a search along a line to span float64's range and then its digits.
MOST_ROOT_STEPS = 600
#: A narrower band than this share of the residuals would be lost in their rounding.
NARROWEST_SMOOTHING = 1e-14
#: A search along a line ends once the slope is this share of what it was.
LINE_SLOPE = 1e-4
#: A row that is nearer to the span than this share of its squared length is not worth a place.
NEAREST_ADDITION = 1e-3
