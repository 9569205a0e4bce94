export interface AuditLimits {
  /** For VMs without a run limit of their own. */
  maxAgeHours: number;
  /** For the old dispatcher's VMs, which publish a terminal phase before they save. */
  terminalPhaseMaxAgeMin: number;
}

export const DEFAULT_LIMITS: AuditLimits = { maxAgeHours: 192, terminalPhaseMaxAgeMin: 10 };
