/* The entry point of each command. Its argv[0] is "phasediv NAME", ready for argp_parse; it returns the exit status. */
#ifndef PD_CLI_COMMANDS_H
#define PD_CLI_COMMANDS_H

int command_solve(int argc, char **argv);
int command_replay(int argc, char **argv);
int command_watch(int argc, char **argv);
int command_ctl(int argc, char **argv);
int command_camera(int argc, char **argv);
int command_testbed(int argc, char **argv);
int command_bridge(int argc, char **argv);
int command_loop(int argc, char **argv);
int command_check(int argc, char **argv);
int command_calibrate(int argc, char **argv);
int command_simulate(int argc, char **argv);
int command_filter(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_keygen(int argc, char **argv);

#endif
