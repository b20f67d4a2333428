export { GATEWAY_IP, type Guest, GUEST_IP, GUESTS } from './guests.js';
export { type Machine, startMachine } from './machine.js';
