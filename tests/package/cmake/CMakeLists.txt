cmake_minimum_required(VERSION 3.18)
project(hello C)

find_package(sennit 1.0 REQUIRED)

add_executable(hello hello.c)
target_link_libraries(hello PRIVATE sennit::sennit)

add_executable(hello-static hello.c)
target_link_libraries(hello-static PRIVATE sennit::static)
