/* Classifies one image through AscendCL. The input file has the bytes that the model takes.

     eval "$(upslope env)"
     cc acl_classify.c -lascendcl -o classify
     ./classify resnet50.om image.bin */
#include <stdio.h>
#include <stdlib.h>

#include "acl/acl.h"

static void check(aclError code) {
  if (code == ACL_SUCCESS) return;
  fprintf(stderr, "%s\n", aclGetRecentErrMsg());
  exit(1);
}

/* Device memory for a model, and host memory to stage it in. */
typedef struct Port {
  size_t size;
  void* device;
  void* host;
  aclDataBuffer* buffer;
  aclmdlDataset* dataset;
} Port;

static Port open_port(size_t size) {
  Port port = {.size = size, .dataset = aclmdlCreateDataset()};
  check(aclrtMalloc(&port.device, size, ACL_MEM_MALLOC_HUGE_FIRST));
  check(aclrtMallocHost(&port.host, size));
  port.buffer = aclCreateDataBuffer(port.device, size);
  check(aclmdlAddDatasetBuffer(port.dataset, port.buffer));
  return port;
}

static void close_port(Port port) {
  check(aclmdlDestroyDataset(port.dataset));
  check(aclDestroyDataBuffer(port.buffer));
  check(aclrtFreeHost(port.host));
  check(aclrtFree(port.device));
}

static void read_exactly(const char* path, void* data, size_t size) {
  FILE* file = fopen(path, "rb");
  if (file == NULL || fread(data, 1, size, file) != size || fgetc(file) != EOF) {
    fprintf(stderr, "%s must be a file of %zu bytes\n", path, size);
    exit(1);
  }
  fclose(file);
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: classify MODEL.om INPUT.bin\n");
    return 2;
  }
  check(aclInit(NULL));
  check(aclrtSetDevice(0));
  uint32_t model = 0;
  check(aclmdlLoadFromFile(argv[1], &model));
  aclmdlDesc* desc = aclmdlCreateDesc();
  check(aclmdlGetDesc(desc, model));
  const Port in = open_port(aclmdlGetInputSizeByIndex(desc, 0));
  const Port out = open_port(aclmdlGetOutputSizeByIndex(desc, 0));

  read_exactly(argv[2], in.host, in.size);
  check(aclrtMemcpy(in.device, in.size, in.host, in.size, ACL_MEMCPY_HOST_TO_DEVICE));
  check(aclmdlExecute(model, in.dataset, out.dataset));
  check(aclrtMemcpy(out.host, out.size, out.device, out.size, ACL_MEMCPY_DEVICE_TO_HOST));

  const float* scores = out.host;
  size_t best = 0;
  for (size_t i = 1; i < out.size / sizeof(float); ++i) {
    if (scores[i] > scores[best]) best = i;
  }
  printf("class %zu scores %.3f\n", best, scores[best]);

  close_port(in);
  close_port(out);
  check(aclmdlDestroyDesc(desc));
  check(aclmdlUnload(model));
  check(aclrtResetDevice(0));
  check(aclFinalize());
  return 0;
}
