import { boolean } from './value-types.js';

/** Kubelet settings that make a node safer, and that Caulk lacks. Ignoring one would leave it more open than asked. */
const TIGHTENING = new Set(['serverTLSBootstrap', '--rotate-server-certificates']);

/** `name` is a config field, or a flag with its dashes. */
export function tightensSecurity(name: string, value: unknown): boolean {
  return TIGHTENING.has(name) && boolean.read(value, '') !== false;
}
