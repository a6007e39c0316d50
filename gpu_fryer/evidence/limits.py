"""The verdict's thresholds, with their reasons. Those of only one check are in its module."""

# Healthy needs checked work, and sensor readings, over this share of their time. It leaves room
# for one worker restart in the shortest run.
MIN_EVIDENCE_SHARE = 0.6

# Throttling, errors and bad readings are added up within any span of this length, so that a long
# run fails for the same things as a short one.
WINDOW_S = 60

# The driver can raise a slowdown flag for an instant during a clock change.
THROTTLED_S = 2.0

# Sensors that are silent for this long are a sick driver, and could have hidden throttling.
SENSORS_SILENT_S = 5

# Fabric Manager gets this long after boot to train the links and register the GPUs.
BOOT_S = 600

# The thermal time counters also grow on some healthy cards. With no flag they are believed only
# this close to a rated temperature, which is assumed for a card that does not give its own.
COOL_MARGIN_CELSIUS, USUAL_RATED_CELSIUS = 10, 83

# One crash of a worker may be anything's doing. With two the GPU does not pass, and with three it
# is at fault if most of its peers had none.
SUSPECT_CRASHES, FAULTY_CRASHES = 2, 3

# A speed is judged on no less work than this.
MIN_SPEED_S = 1.5

# A cool GPU is a little faster than a hot one, so a peer that ran for less than this share of a
# GPU's time is not compared with it.
MIN_PEER_TIME_SHARE = 0.5

# A GPU with less than this share of a peer's memory may have had to use a slower shape.
MIN_PEER_MEMORY_SHARE = 0.9

# Speed is steady after this. Power and clock readings take up to the second figure, and get a
# third of the run at most.
SETTLE_S = 2
SENSORS_SETTLE_S = 6

# A healthy H100 loses under 1% in its first minute. A healthy T4 can lose 43% as it warms up.
MAX_FALL = 0.25
MAX_FALL_OF_SMALL_CARDS = 0.5
SMALL_CARD_W = 75

# A fall in speed has to last for most of a window. That is a quarter of its precision's time,
# within these bounds. A run of one minute reaches the upper one.
DIP_WINDOW_S = (2, 10)

# Mean speed is judged over the whole run, and over every stretch of this much work. Stretches end
# at the same seconds on all GPUs, so that peers are compared under the same conditions.
STRETCH_S, STRETCH_STEP_S = 30, 10
# After this much work, a GPU's speed no longer falls as it warms up.
WARM_S = 300

# Under this load a healthy GPU has a high clock, or a low one because it is at its power limit.
# A healthy H100 runs at 62-80% of its top clock; a stuck GB10 ran at 27%.
LOW_CLOCK_SHARE = 0.45
LOW_POWER_SHARE = 0.6

# Limits differ from their default by rounding.
LOWERED_POWER_LIMIT_SHARE = 0.99

# Changing operands empties even a healthy GPU's queue for a moment.
UNDISTURBED_SHARE = 0.98

# A reading must stay wrong for this long, or for the speed window if that is longer.
SUSTAINED_S = 3

# The reference speeds are for the full-size matmuls, which a smaller budget cannot hold.
MIN_REFERENCE_MEMORY_BYTES = 4 << 30

# Errors that were corrected, within WINDOW_S, that make a storm.
STORM_PER_MINUTE = 100
# NVLink has CRC errors as a matter of course, and DCGM allows 100 a second.
NVLINK_STORM_PER_MINUTE = 6000

# An application's Xid that comes this close to another job's work, or to a killed worker, may be
# caused by that.
XID_EXCUSE_S = 3

# How far past its rated temperature a card's own regulation may let the memory go.
OVERSHOOT_CELSIUS = 2

# Free memory varies a little between runs. A far smaller run could miss the faulty part.
MIN_CLEARING_MEMORY_SHARE = 0.9
# Of the best bandwidth in the run that found one to be slow. Turning ECC on costs up to 15%.
MIN_CLEARING_BANDWIDTH_SHARE = 0.75
# A pass needs this many times the load that it took to find the fault. Wrong bits are rare events.
CLEARING_TIME_FACTOR, WRONG_BITS_CLEARING_S = 2, 600
# Bit errors in this many runs mean that the card is to be replaced.
REPLACE_AFTER_RUNS = 2

# The same load moves by up to 2% between runs, and by a little more with the room's temperature.
MAX_DRIFT = 0.05
MIN_BASELINE_RUNS = 3

# A node is compared with no fewer like it, itself included.
MIN_FLEET_NODES = 3
# It stands out if it is this many robust deviations from their median. Among 10,000 normal values
# that happens once in 100,000 fleets, which leaves room for the longer tails of real ones.
FLEET_DEVIATIONS = 6
# And by this much, since a few nodes can agree closely by chance.
FLEET_SPEED_SHARE, FLEET_CELSIUS = 0.05, 12
# A driver, VBIOS or power limit is odd if this share of the model's nodes have one other.
FLEET_MAJORITY = 2 / 3

# How many of each GPU's digests the fleet view compares. A minute with all checks has about 40.
FLEET_DIGESTS = 64

# Of the usual rate of a rail. This catches a link at half its rate.
MIN_SHARE_OF_USUAL = 0.6
