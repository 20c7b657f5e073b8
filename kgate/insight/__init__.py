"""What a recurrent layer remembers: how far its gradients reach, and what its gates do."""

from kgate.insight.gates import GateTraces, gate_traces
from kgate.insight.gradients import gradient_flow

__all__ = ["GateTraces", "gate_traces", "gradient_flow"]
