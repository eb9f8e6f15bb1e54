add_test_program(footprints footprints.c)
