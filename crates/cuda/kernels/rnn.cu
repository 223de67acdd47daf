// The recurrence of an RNN, GRU or LSTM, with a block for each sequence (x) and direction (y). The inputs'
// share of the gates, [time, sequence, direction, gate], was computed beforehand in one GEMM.

extern "C" __global__ void __launch_bounds__(1024) KERNEL(const __grid_constant__ Params p) {
  extern __shared__ __align__(16) u8 shared[];
  release_next_kernel();
  await_inputs();
  int sequence = blockIdx.x, direction = blockIdx.y, size = p.y.size[3], steps = p.y.size[0];
  Real* hidden = reinterpret_cast<Real*>(shared);
  Real* cell = hidden + size;
  Real* recurrent = cell + size;
  i64 given_length = HAS_LENGTHS ? i64(*p.lengths.at({sequence})) : steps;
  int length = p.check.bounded(given_length, steps + 1);
  bool reverses = direction + p.first_reverses == 1;

  for (int unit = threadIdx.x; unit < size; unit += blockDim.x) {
    hidden[unit] = *p.first_hidden.at({direction, sequence, unit});
    cell[unit] = *p.first_cell.at({direction, sequence, unit});
    for (int time = length; time < steps; time++) *p.y.at({time, direction, sequence, unit}) = Element(0);
  }
  for (int step = 0; step < length; step++) {
    int time = reverses ? length - 1 - step : step;
    __syncthreads();
    for (int gate = threadIdx.x; gate < GATES * size; gate += blockDim.x) {
      const Element* weights = p.r.at({direction, gate, 0});
      Real sum = *p.bias.at({direction, GATES * size + gate});
      _Pragma("unroll 16") for (int k = 0; k < size; k++) sum += hidden[k] * Real(weights[k * p.r.stride[2]]);
      recurrent[gate] = sum;
    }
    __syncthreads();
    for (int unit = threadIdx.x; unit < size; unit += blockDim.x) {
      auto from_input = [&](int gate) {
        return *p.projected.at({time, sequence, direction, gate * size + unit}) + Real(*p.bias.at({direction, gate * size + unit}));
      };
      auto whole = [&](int gate) { return from_input(gate) + recurrent[gate * size + unit]; };
      if (GATES == 4) {
        cell[unit] = sigmoid(whole(2)) * cell[unit] + sigmoid(whole(0)) * tanh(whole(3));
        hidden[unit] = sigmoid(whole(1)) * tanh(cell[unit]);
      } else if (GATES == 3) {
        Real update = sigmoid(whole(0)), candidate = tanh(from_input(2) + sigmoid(whole(1)) * recurrent[2 * size + unit]);
        hidden[unit] = (1 - update) * candidate + update * hidden[unit];
      } else {
        hidden[unit] = USES_RELU ? larger(whole(0), Real(0)) : tanh(whole(0));
      }
      if (CHECKS_OVERFLOW && USES_RELU) p.check.note_overflow(overflows_half(float(hidden[unit])));
      *p.y.at({time, direction, sequence, unit}) = Element(hidden[unit]);
    }
  }
  for (int unit = threadIdx.x; unit < size; unit += blockDim.x) {
    *p.last_hidden.at({direction, sequence, unit}) = Element(hidden[unit]);
    if (GATES == 4) *p.last_cell.at({direction, sequence, unit}) = Element(cell[unit]);
  }
}
