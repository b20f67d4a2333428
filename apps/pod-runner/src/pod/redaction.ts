import type { Container } from '@caulk/pod-spec';

const WITHHELD = 'the cause is withheld, as it may quote a Secret';

function mayExpandToSecret({ env = [], envFrom = [] }: Container, text = ''): boolean {
  return (
    text.includes('$(') &&
    (envFrom.some(({ secretRef }) => secretRef) ||
      env.some(({ valueFrom }) => valueFrom?.secretKeyRef))
  );
}

/** A runtime that cannot start a program quotes its name, with the variables in it expanded. */
export function startFailure(container: Container, runtimeMessage: string): string {
  const program = container.command?.[0] ?? container.args?.[0];
  return mayExpandToSecret(container, program)
    ? `${JSON.stringify(program)} could not be started (${WITHHELD}): check that it is a program's name, without arguments`
    : runtimeMessage;
}

/** The same for the path that a `subPathExpr` comes to. */
export function subPathFailure(container: Container, expression: string, message: string): string {
  return mayExpandToSecret(container, expression)
    ? `${JSON.stringify(expression)} cannot be used (${WITHHELD})`
    : message;
}
