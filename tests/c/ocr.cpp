// Prints the OCR result for a file, then that for its pixels.
// ocr DETECTOR RECOGNISER OPTIONS FILE PIXELS WIDTH HEIGHT STRIDE

#include <cstring>

#include "check.h"
#include "umiak_ocr.h"

int main(int count, char** words) {
  CHECK(count == 9);
  CHECK(!UmiakOcrCreate(words[1], words[2], "{\"thread\": 1}") && strstr(UmiakLastError(), "`thread`"));
  UmiakOcr* ocr = UmiakOcrCreate(words[1], words[2], words[3]);
  size_t file_size, pixels_size;
  auto file = (uint8_t*)read_file(words[4], &file_size), pixels = (uint8_t*)read_file(words[5], &pixels_size);
  CHECK(ocr && !UmiakOcrReadFile(ocr, file, 3, nullptr) && !UmiakOcrReadFile(nullptr, file, file_size, nullptr));
  CHECK(!UmiakOcrReadPixels(ocr, pixels, 10, 10, 29, nullptr));

  char* results[] = {
      UmiakOcrReadFile(ocr, file, file_size, nullptr),
      UmiakOcrReadPixels(ocr, pixels, atoi(words[6]), atoi(words[7]), atoi(words[8]), "{\"box_thresh\": 0.6}"),
  };
  UmiakOcrDestroy(ocr);
  for (char* json : results) {
    CHECK(json);
    puts(json);
    UmiakTextDestroy(json);
  }
  free(file);
  free(pixels);
}
