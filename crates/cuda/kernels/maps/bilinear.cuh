// Adds `weight` times the image's value between four pixels. Pixels outside the image are zero.

template <class Image> INLINE void add_bilinear(const Image& image, int n, int channel, Result y, Result x, Result weight, Result (&sums)[LANES]) {
  if (!(y > -1 && y < image.size[2] && x > -1 && x < image.size[3])) return;
  UNROLL for (int corner = 0; corner < 4; corner++) {
    int row = int(floor(y)) + corner / 2, col = int(floor(x)) + corner % 2;
    if (u32(row) >= image.size[2] || u32(col) >= image.size[3]) continue;
    add_lanes(image.at({n, channel, row, col}), weight * (1 - fabs(y - row)) * (1 - fabs(x - col)), sums);
  }
}
