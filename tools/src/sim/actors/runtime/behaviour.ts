/** What a container's process does. */
export interface Behaviour {
  runSeconds: number;
  exitCode: number;
  /** How long it takes to exit after SIGTERM. */
  stopSeconds: number;
}

/** Longer than any simulation. */
export const FOREVER = 1_000_000;

const SCRIPT = 'trap "sleep $3; exit 0" TERM; sleep $1 & wait; exit $2';

/** A real container does with this command what a simulated one does. */
export function commandOf({ runSeconds, exitCode, stopSeconds }: Behaviour): string[] {
  return ['sh', '-c', SCRIPT, 'sh', ...[runSeconds, exitCode, stopSeconds].map(String)];
}

/** Undefined for a command that the image does not have. */
export function behaviourOf(command: string[]): Behaviour | undefined {
  if (command[2] !== SCRIPT) return undefined;
  const [runSeconds = 0, exitCode = 0, stopSeconds = 0] = command.slice(4).map(Number);
  return { runSeconds, exitCode, stopSeconds };
}

/** It passes unless the container is sick. */
export const PROBE_COMMAND = ['test', '!', '-e', '/sick'];

/** What a probe or a hook comes to. */
export function outcomeOf(
  [program, argument]: string[],
  sick: boolean,
): { seconds: number; exitCode: number } {
  if (program === 'sleep') return { seconds: Number(argument), exitCode: 0 };
  return { seconds: 0, exitCode: program === 'false' || (program === 'test' && sick) ? 1 : 0 };
}
