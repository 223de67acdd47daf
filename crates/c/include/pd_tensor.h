/* A view of an input or an output. Destroying it keeps the data. */

#ifndef UMIAK_PD_TENSOR_H
#define UMIAK_PD_TENSOR_H

#include "pd_types.h"

#ifdef __cplusplus
extern "C" {
#endif

void PD_TensorDestroy(PD_Tensor* tensor);
/* It belongs to the tensor. */
const char* PD_TensorGetName(PD_Tensor* tensor);
PD_DataType PD_TensorGetDataType(PD_Tensor* tensor);
PD_OneDimArrayInt32* PD_TensorGetShape(PD_Tensor* tensor);
void PD_TensorReshape(PD_Tensor* tensor, size_t rank, int32_t* shape);

/* The offsets of sequences, with at most one level. */
void PD_TensorSetLod(PD_Tensor* tensor, PD_TwoDimArraySize* lod);
PD_TwoDimArraySize* PD_TensorGetLod(PD_Tensor* tensor);

/* Each copies as many elements as the last PD_TensorReshape asked for. */
void PD_TensorCopyFromCpuFloat(PD_Tensor* tensor, const float* from);
void PD_TensorCopyFromCpuInt32(PD_Tensor* tensor, const int32_t* from);
void PD_TensorCopyFromCpuInt64(PD_Tensor* tensor, const int64_t* from);
void PD_TensorCopyFromCpuUint8(PD_Tensor* tensor, const uint8_t* from);
void PD_TensorCopyFromCpuInt8(PD_Tensor* tensor, const int8_t* from);

/* Types are not converted. */
void PD_TensorCopyToCpuFloat(PD_Tensor* tensor, float* to);
void PD_TensorCopyToCpuInt32(PD_Tensor* tensor, int32_t* to);
void PD_TensorCopyToCpuInt64(PD_Tensor* tensor, int64_t* to);
void PD_TensorCopyToCpuUint8(PD_Tensor* tensor, uint8_t* to);
void PD_TensorCopyToCpuInt8(PD_Tensor* tensor, int8_t* to);

/* The elements in host memory, for reading until the next run or copy. */
float* PD_TensorDataFloat(PD_Tensor* tensor, PD_PlaceType* place, int32_t* count);
int32_t* PD_TensorDataInt32(PD_Tensor* tensor, PD_PlaceType* place, int32_t* count);
int64_t* PD_TensorDataInt64(PD_Tensor* tensor, PD_PlaceType* place, int32_t* count);
uint8_t* PD_TensorDataUint8(PD_Tensor* tensor, PD_PlaceType* place, int32_t* count);
int8_t* PD_TensorDataInt8(PD_Tensor* tensor, PD_PlaceType* place, int32_t* count);

/* Host memory for the last shape, which every run reads, until the tensor is given other data. */
float* PD_TensorMutableDataFloat(PD_Tensor* tensor, PD_PlaceType place);
int32_t* PD_TensorMutableDataInt32(PD_Tensor* tensor, PD_PlaceType place);
int64_t* PD_TensorMutableDataInt64(PD_Tensor* tensor, PD_PlaceType place);
uint8_t* PD_TensorMutableDataUint8(PD_Tensor* tensor, PD_PlaceType place);
int8_t* PD_TensorMutableDataInt8(PD_Tensor* tensor, PD_PlaceType place);

#ifdef __cplusplus
}
#endif

#endif
