# Settings for building millrace by itself. A project that includes millrace never sees them.

option(MILLRACE_FAST_TOOLS "Use ccache, and mold or lld, where they are installed" OFF)
set(MILLRACE_SANITIZE "" CACHE STRING "The sanitizers to build with, as -fsanitize= names them")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

if(MILLRACE_FAST_TOOLS)
  find_program(MILLRACE_CCACHE ccache)
  if(MILLRACE_CCACHE)
    set(CMAKE_C_COMPILER_LAUNCHER ${MILLRACE_CCACHE})
    set(CMAKE_CXX_COMPILER_LAUNCHER ${MILLRACE_CCACHE})
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${MILLRACE_CCACHE})
  endif()

  include(CheckLinkerFlag)
  foreach(linker mold lld)
    check_linker_flag(CXX -fuse-ld=${linker} millrace_has_${linker})
    if(millrace_has_${linker})
      add_link_options(-fuse-ld=${linker})
      break()
    endif()
  endforeach()
endif()

if(MILLRACE_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${MILLRACE_SANITIZE};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${MILLRACE_SANITIZE})
  if(MILLRACE_SANITIZE MATCHES thread AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # GCC would remark on every fence in Asio that ThreadSanitizer does not model it.
    add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Wno-tsan>)
  endif()
endif()
