"""Where each feature of the groups "timing" and "context" lies in a candidate's row.

Stored models rely on this order. A name with TO in it is the natural logarithm of that ratio, and USUAL in place of
a second term means a fixed typical value. A distance between shapes runs from 0 for the same to 1.4.
"""

from itertools import count

from spikewright.ecg.live.state import WAVE_SAMPLES

_columns = count(2 * WAVE_SAMPLES)

# The group "timing". BEFORE and AFTER are the RR intervals on each side of the beat; the others are of the last 32.
REPEATING_SHARE = next(_columns)  # of intervals that equal the one two before, as in bigeminy
SHARE_NEAR_MEDIAN = next(_columns)
SHARE_NEAR_BEFORE = next(_columns)
AFTER_TO_BEFORE = next(_columns)
MEAN_P_DISTANCE = next(_columns)  # of usual beats' P waves from their template's
P_HEIGHT = next(_columns)  # of the usual beat, as a share of its QRS
BEFORE_TO_MEAN = next(_columns)
BEFORE_TO_RECENT_MEAN = next(_columns)  # of the last eight
BEFORE_TO_MEDIAN = next(_columns)
BEFORE_TO_LONG = next(_columns)  # the 85th percentile
BEFORE_TO_SHORT = next(_columns)  # the 15th
BEFORE_TO_LASTING_MEAN = next(_columns)  # of the last 256 or so
BEFORE_TO_PREVIOUS = next(_columns)
PREVIOUS_TO_MEDIAN = next(_columns)
EARLIER_TO_MEDIAN = next(_columns)  # the interval before the previous one
AFTER_TO_MEDIAN = next(_columns)
MEDIAN_TO_SECOND = next(_columns)
REGULARITY = next(_columns)  # the share of intervals that are near the one before
INTERVAL_CHANGE = next(_columns)  # the mean step from one interval to the next, against the median
DISTANCE = next(_columns)  # of the QRS from the usual one
LAST_DISTANCE = next(_columns)  # the same for the candidate before
MEAN_DISTANCE = next(_columns)
P_DISTANCE = next(_columns)
SHAPE_SHARE = next(_columns)  # of recent beats that had this one's shape
SHAPE_LATENESS = next(_columns)  # of such beats, less that of usual ones
HEIGHT_TO_LEVEL = next(_columns)

# The group "context". OWN is a slow mean over the person's usual beats, and LEVEL the height that is expected now.
SHARPNESS_TO_USUAL = next(_columns)
SHARPNESS_TO_OWN = next(_columns)
HEIGHT_TO_OWN = next(_columns)
WIDTH_TO_USUAL = next(_columns)
WIDTH_TO_OWN = next(_columns)
NEXT_HEIGHT_TO_THIS = next(_columns)
NEXT_SHARPNESS_TO_THIS = next(_columns)
OWN_SHARPNESS_TO_USUAL = next(_columns)
LAST_HEIGHT_TO_THIS = next(_columns)
LAST_SHARPNESS_TO_THIS = next(_columns)
BOTH_TO_TWO_MEDIANS = next(_columns)  # BEFORE plus AFTER: 0 for a full compensatory pause
BEFORE_TO_USUAL = next(_columns)
AFTER_TO_USUAL = next(_columns)
SINCE_TO_BEFORE = next(_columns)  # below 0 where BEFORE skips a candidate
BEFORE_TO_OWN = next(_columns)
LEAST_BEFORE_TO_LEVEL = next(_columns)  # of the envelope on that side of the beat
LEAST_AFTER_TO_LEVEL = next(_columns)
MEAN_BEFORE_TO_LEVEL = next(_columns)
MEAN_AFTER_TO_LEVEL = next(_columns)
RANGE_BEFORE_TO_SIZE = next(_columns)  # of the signal on that side, against the usual QRS
RANGE_AFTER_TO_SIZE = next(_columns)
NOISE_TO_LEVEL = next(_columns)  # the height of peaks that were no beats
FLOOR_TO_LEVEL = next(_columns)
SHAPE_COUNT_TO_USUAL = next(_columns)
NEXT_DISTANCE = next(_columns)
CHANGE = next(_columns)  # the distance from the candidate before
NEXT_CHANGE = next(_columns)
RECENT_DISTANCE = next(_columns)
RECENT_CHANGE = next(_columns)
RARE_SHAPE_SHARE = next(_columns)  # of recent candidates
FEW_BEATS = next(_columns)  # 1 at the first candidate, then falling
FEW_USUAL_BEATS = next(_columns)
IS_BEFORE_UNKNOWN = next(_columns)
IS_AFTER_UNKNOWN = next(_columns)
IS_BETWEEN = next(_columns)  # two usual beats that it did not move
FOLLOWS_ONE_BETWEEN = next(_columns)
IS_BUSY = next(_columns)  # no quiet moment follows
IS_FOREIGN = next(_columns)  # may not become the usual shape

HISTORY = next(_columns)
"""Where the group "history" starts."""
