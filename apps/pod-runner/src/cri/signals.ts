import { Signal } from '@caulk/proto/cri';

/** CRI spells `SIGRTMIN+1` as `SIGRTMINPLUS1`. */
export function toCriSignal(name: string | undefined): Signal {
  if (name === undefined) return Signal.RUNTIME_DEFAULT;
  return Signal[name.replace('+', 'PLUS').replace('-', 'MINUS') as keyof typeof Signal];
}

/** Undefined where the runtime names none, as one does that cannot be given a stop signal. */
export function fromCriSignal(signal: Signal): string | undefined {
  const name = Object.entries(Signal).find(([, value]) => value === signal)?.[0];
  return name?.startsWith('SIG')
    ? name.replace(/PLUS(?=\d)/, '+').replace(/MINUS(?=\d)/, '-')
    : undefined;
}
