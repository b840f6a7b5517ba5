"""The part of TFLite's FlatBuffers schema that is read. Names stand in the order of their numbers in a file."""

from typing import Any

import numpy as np
from flatbuffers import number_types, table

OPERATOR_NAMES = """
ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM
MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS
SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND
TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT
LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL
LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW
ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV
REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS
SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG
ROUND HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS
HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE
ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE
RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST
BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM
STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE
STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER
STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE
STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
""".split()  # noqa: SIM905
TYPE_NAMES = """
FLOAT32 FLOAT16 INT32 UINT8 INT64 STRING BOOL INT16 COMPLEX64 INT8 FLOAT64 COMPLEX128 UINT64 RESOURCE VARIANT UINT32
UINT16 INT4 BFLOAT16 INT2 UINT4 FLOAT8_E4M3FN FLOAT8_E5M2
""".split()  # noqa: SIM905

# Each table's fields, as name:NumPy type. A type in brackets is a vector, and a name alone an unread field.
_FIELDS = {
    "Model": "version:u4 operator_codes:[OperatorCode] subgraphs:[SubGraph] description buffers:[Buffer] "
    "metadata_buffer metadata signatures:[Signature] external_groups:[ExternalGroup] external_buffers:[ExternalBuffer]",
    "OperatorCode": "short_code:i1 custom_name:text version code:i4",
    "SubGraph": "tensors:[Tensor] inputs:[i4] outputs:[i4] operators:[Operator]",
    "Buffer": "data:[u1] offset:u8 size:u8",
    "ExternalGroup": "name:text",
    "ExternalBuffer": "id:u4 group:u4 offset:u8 length:u8 packing:text",
    "Signature": "inputs:[TensorName] outputs:[TensorName] key unused subgraph:u4",
    "TensorName": "name:text tensor:u4",
    "Tensor": "shape:[i4] type:u1 buffer:u4 name:text quantization:Quantization is_variable:u1 sparsity:Sparsity "
    "shape_signature:[i4] has_rank variants external_buffer:u4",
    "Quantization": "min max scale:[f4] zero_point:[i8] details_type:u1 details dimension:i4",
    "Sparsity": "order:[i4] block_map:[i4] dimensions:[SparseDimension]",
    "SparseDimension": "is_compressed:u1 size:i4 segments_type:u1 segments:Indices indices_type:u1 indices:Indices",
    "Indices1": "values:[i4]",
    "Indices2": "values:[u2]",
    "Indices3": "values:[u1]",
    "Operator": "code_index:u4 inputs:[i4] outputs:[i4] options_type options:Options custom_options:[u1]",
    # The options of each operator that has any.
    "CONV_2D": "is_valid:u1 stride_w:i4 stride_h:i4 activation:u1 dilation_w:i4 dilation_h:i4",
    "DEPTHWISE_CONV_2D": "is_valid:u1 stride_w:i4 stride_h:i4 multiplier activation:u1 dilation_w:i4 dilation_h:i4",
    "TRANSPOSE_CONV": "is_valid:u1 stride_w:i4 stride_h:i4 activation:u1",
    **dict.fromkeys(
        ("AVERAGE_POOL_2D", "MAX_POOL_2D"), "is_valid:u1 stride_w:i4 stride_h:i4 size_w:i4 size_h:i4 activation:u1"
    ),
    "FULLY_CONNECTED": "activation:u1 is_shuffled:u1 keeps_axes:u1",
    "BATCH_MATMUL": "transposes_left:u1 transposes_right:u1",
    **dict.fromkeys(("ADD", "SUB", "MUL", "DIV"), "activation:u1"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_PROD"), "keeps_axes:u1"),
    **dict.fromkeys(("PACK", "UNPACK"), "count axis:i4"),
    **dict.fromkeys(("SPACE_TO_DEPTH", "DEPTH_TO_SPACE"), "block:i4"),
    "CONCATENATION": "axis:i4 activation:u1",
    "GATHER": "axis:i4 batch_axes:i4",
    "RESHAPE": "shape:[i4]",
    "SQUEEZE": "axes:[i4]",
    "STRIDED_SLICE": "from_start:i4 to_end:i4 ellipsis:i4 new_axis:i4 shrinks:i4 end_is_length:u1",
    "RESIZE_BILINEAR": "height width aligns_corners:u1 half_pixel:u1",
    "RESIZE_NEAREST_NEIGHBOR": "aligns_corners:u1 half_pixel:u1",
    "MIRROR_PAD": "repeats_edge:u1",
    "SOFTMAX": "beta:f4",
    "LEAKY_RELU": "alpha:f4",
    "GELU": "approximate:u1",
    "FAKE_QUANT": "low:f4 high:f4 bits:i4 is_narrow:u1",
}
_SLOTS = {
    kind: {field.partition(":")[0]: (slot, field.partition(":")[2]) for slot, field in enumerate(fields.split())}
    for kind, fields in _FIELDS.items()
}


class Table:
    """Fields are read as attributes. One that the file leaves out is zero, empty or None."""

    def __init__(self, kind: str, content: bytes, position: int) -> None:
        self._slots, self._table = _SLOTS.get(kind, {}), table.Table(content, position)

    @staticmethod
    def root(content: bytes) -> "Table":
        return Table("Model", content, table.Table(content, 0).Get(number_types.UOffsetTFlags, 0))

    @staticmethod
    def empty(kind: str) -> "Table":
        # A list of fields that holds only its own size, and a table that points back at it.
        return Table(kind, b"\4\0\4\0\4\0\0\0", 4)

    def read_as(self, kind: str) -> "Table":
        """For a union, whose kind another field decides."""
        return Table(kind, self._table.Bytes, self._table.Pos)

    def __getattr__(self, field: str) -> Any:
        if field not in self._slots:
            raise AttributeError(field)
        (slot, kind), own = self._slots[field], self._table
        offset, content = own.Offset(4 + 2 * slot), own.Bytes
        if kind == "text":
            return own.String(own.Pos + offset).decode(errors="replace") if offset else ""
        if kind[0].isupper():
            return Table(kind, content, own.Indirect(own.Pos + offset)) if offset else None
        if kind[0] != "[":
            return np.frombuffer(content, f"<{kind}", 1, own.Pos + offset).item() if offset else 0
        kind = kind.strip("[]")
        count, start = (own.VectorLen(offset), own.Vector(offset)) if offset else (0, 0)
        values = np.frombuffer(content, f"<{kind}" if kind.islower() else "<u4", count, start)
        if kind.islower():
            return values
        return [Table(kind, content, start + 4 * index + ahead) for index, ahead in enumerate(values.tolist())]
