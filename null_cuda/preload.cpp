// Launch scripts often replace PYTHONPATH. Every process of the command loads this library, which puts the folder of
// the dry run's sitecustomize.py back before Python reads the variable.
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace rankcast::null_cuda {
namespace {

__attribute__((constructor)) void restore_python_path() {
  const char* site = std::getenv("RANKCAST_DRY_SITE");
  if (site == nullptr) return;
  const char* path = std::getenv("PYTHONPATH");
  if (path == nullptr || *path == '\0') {
    setenv("PYTHONPATH", site, 1);
  } else if (char* joined = nullptr;
             std::strncmp(path, site, std::strlen(site)) != 0 && asprintf(&joined, "%s:%s", site, path) > 0) {
    setenv("PYTHONPATH", joined, 1);
    std::free(joined);
  }
}

}  // namespace
}  // namespace rankcast::null_cuda
