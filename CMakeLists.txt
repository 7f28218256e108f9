cmake_minimum_required(VERSION 3.18)
project(inferd LANGUAGES NONE)

include(CheckLanguage)
check_language(C)
if(NOT CMAKE_C_COMPILER)
  unset(CMAKE_C_COMPILER CACHE)  # so that the next try looks again
  message(FATAL_ERROR "inferd needs a C compiler. Run: sudo apt install build-essential")
endif()
enable_language(C)

find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_Development.Module_FOUND)
  message(FATAL_ERROR "inferd needs the headers of Python 3.11 or later. Run: sudo apt install python3-dev")
endif()
find_package(JPEG)
if(NOT JPEG_FOUND)
  message(FATAL_ERROR "inferd needs libjpeg-turbo's headers. Run: sudo apt install libjpeg62-turbo-dev")
endif()

option(INFERD_WERROR "Fail on a compiler warning (always so when CI is set)" OFF)
option(INFERD_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

file(GLOB sources CONFIGURE_DEPENDS native/*.c native/python/*.c)
Python_add_library(_native MODULE WITH_SOABI ${sources})
set_target_properties(_native PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
target_include_directories(_native PRIVATE native)
target_link_libraries(_native PRIVATE JPEG::JPEG m pthread)

# A fused multiply-add rounds differently, and every CPU must give the same bits.
target_compile_options(_native PRIVATE -Wall -Wextra -ffp-contract=off -fno-trapping-math -fno-math-errno)
if(INFERD_WERROR OR NOT "$ENV{CI}" STREQUAL "")
  target_compile_options(_native PRIVATE -Werror)
endif()
if(INFERD_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  target_compile_options(_native PRIVATE ${sanitizers} -O1 -g1 -fno-omit-frame-pointer)
  target_link_options(_native PRIVATE ${sanitizers})
endif()

install(TARGETS _native LIBRARY DESTINATION inferd)
