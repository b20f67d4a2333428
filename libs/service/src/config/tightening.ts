import { boolean } from './value-types.js';

interface Tightening {
  names: string[];
  when: (value: unknown) => boolean;
}

const isOn = (value: unknown): boolean => boolean.read(value, '') !== false;
const isOff = (value: unknown): boolean => boolean.read(value, '') !== true;
const isGiven = (value: unknown): boolean => String(value) !== '';

/** Kubelet settings that make a node safer. Ignoring one would leave it more open than asked. */
const TIGHTENING: Tightening[] = [
  { names: ['authentication.x509.clientCAFile', '--client-ca-file'], when: isGiven },
  { names: ['authorization.mode', '--authorization-mode'], when: (mode) => mode === 'Webhook' },
  { names: ['enableDebuggingHandlers', '--enable-debugging-handlers'], when: isOff },
  { names: ['enableServer', '--enable-server'], when: isOff },
  { names: ['failCgroupV1', '--fail-cgroupv1'], when: isOn },
  {
    names: ['imagePullCredentialsVerificationPolicy'],
    when: (policy) => isGiven(policy) && policy !== 'NeverVerify',
  },
  { names: ['podPidsLimit', '--pod-max-pids'], when: (limit) => Number(limit) > 0 },
  { names: ['protectKernelDefaults', '--protect-kernel-defaults'], when: isOn },
  { names: ['seccompDefault', '--seccomp-default'], when: isOn },
  { names: ['serverTLSBootstrap', '--rotate-server-certificates'], when: isOn },
  { names: ['tlsCipherSuites', '--tls-cipher-suites'], when: isGiven },
  { names: ['tlsMinVersion', '--tls-min-version'], when: isGiven },
];

/** `name` is a config field, or a flag with its dashes. */
export function tightensSecurity(name: string, value: unknown): boolean {
  return TIGHTENING.some(({ names, when }) => names.includes(name) && when(value));
}
