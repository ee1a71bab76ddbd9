# cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build

cmake_minimum_required(VERSION 3.13)
project(correlate C)

find_package(ptcorr 0.1 REQUIRED)
add_executable(correlate correlate.c)
target_link_libraries(correlate PRIVATE ptcorr::ptcorr)
