"""The integer form of a network that lives in time. Every engine, and exported C, follows it exactly.

- Weights, biases, thresholds, currents and potentials are in their layer's `unit`. But the weights, bias and current
  are `current_shift` bits finer, and the current is rounded (halves up) as it is added to the potential.
- A leak is a multiple of 1 / FULL_LEAK, and what it takes is rounded to the nearest, halves up.
- The input, and what an integrator sends, are values with VALUE_BITS bits after the point; the input is rounded to the
  nearest, ties to even. A value of one or minus one is a spike, which adds or takes its weight. A layer adds up all
  other values times their weights, rounds the sum to a whole number (halves up). In neurons that fire, that
  is held within ARRIVAL_LIMIT.
- Currents and potentials saturate, so a stream may be endless: at STATE_LIMIT in neurons that fire, and at
  INTEGRATOR_LIMIT, which is out of any real run's reach, in integrators.
"""

LEAK_BITS = 30
FULL_LEAK = 1 << LEAK_BITS
VALUE_BITS = 16
SPIKE_VALUE = 1 << VALUE_BITS
VALUE_LIMIT = 2**31 - 1
STATE_LIMIT = 2**29 - 1
"""Also bounds every parameter, and the sum of the sizes of an integrator's weights and bias."""
ARRIVAL_LIMIT = STATE_LIMIT // 2
"""Bounds that sum in a neuron that fires. So only a current that outlasts its step can saturate."""
INTEGRATOR_LIMIT = 2**60

MOST_DELAY = 1 << 16  # steps
MOST_REMEMBERED = 1 << 24
"""The neurons and inputs, times their longest delays, whose past a run keeps."""
