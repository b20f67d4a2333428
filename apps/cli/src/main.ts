#!/usr/bin/env -S node --max-semi-space-size=1 --no-parallel-scavenge --max-old-space-size=512
// V8 takes its heap's size only from the command line. A small one halves the busy footprint,
// and is collected sooner by one thread than others can be woken.
import { ExitCode, runProcess } from '@caulk/service';
import { CommanderError } from 'commander';
import { createProgram } from './program.js';

await runProcess(process.argv[2] ?? '', async (scope) => {
  try {
    await createProgram(scope).parseAsync();
  } catch (error) {
    // Commander has printed its own message, or the help.
    throw error instanceof CommanderError ? new ExitCode(error.exitCode) : error;
  }
});
